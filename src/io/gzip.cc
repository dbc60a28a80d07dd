#include "io/gzip.h"

#include <algorithm>

#include "core/check.h"
#include "io/inflate.h"

namespace ferrule {
namespace {

constexpr std::string_view kGzipMark = "\x1F\x8B";

// `cat a.gz b.gz` and bgzip make files of several members. Archivers may pad each with zeros.
void inflate_members(std::string_view file, FunctionRef<void(std::string_view)> take) {
  while (!file.empty()) {
    check(file.starts_with(kGzipMark), "its last {} bytes are not gzip data", file.size());
    file = inflate_stream(file, DeflateWrapper::kGzip, take);
    file.remove_prefix(std::min(file.find_first_not_of('\0'), file.size()));
  }
}

}  // namespace

// The first pass only counts, so a file that is refused has taken no memory.
std::string gunzipped(std::string bytes) {
  if (!bytes.starts_with(kGzipMark)) return bytes;
  const size_t limit = std::max(bytes.size() * kMostGzipExpansion, kGzipBytesAlwaysAllowed);
  size_t size = 0;
  inflate_members(bytes, [&](std::string_view piece) {
    size += piece.size();
    check(size <= limit,
          "it expands to more than {} bytes, the limit for a gzip file of its size; unpack it first if you trust it",
          limit);
  });
  std::string contents;
  contents.reserve(size);
  inflate_members(bytes, [&](std::string_view piece) { contents += piece; });
  return contents;
}

}  // namespace ferrule
