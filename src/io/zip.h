// Zip archives in memory, through minizip.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

struct ZipMember {
  std::string name;
  std::string bytes;
};

/// Takes stored and deflated members, with 32-bit or 64-bit sizes, and verifies their checksums.
std::vector<ZipMember> parse_zip(std::string_view archive);

/// Stores the members without compression.
std::string format_zip(const std::vector<ZipMember>& members);

}  // namespace ferrule
