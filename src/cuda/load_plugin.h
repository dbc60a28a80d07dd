#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ferrule {

/// The first GPU is "cuda", which may also be written "cuda:0". The others are "cuda:1" and so on.
std::string cuda_name(int ordinal);
/// Absent for the name of any other device.
std::optional<int> cuda_ordinal(std::string_view name);

/// Tries, once, to add each GPU as a device. Returns for each, and at least for the first, why it is absent or nothing.
std::span<const std::string> load_cuda();
/// The same for one GPU, which need not exist.
std::string cuda_absence(int ordinal);

}  // namespace ferrule
