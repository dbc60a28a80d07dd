#include "train/names.h"

#include <algorithm>

#include "core/check.h"

namespace ferrule::train {
namespace {

// Names hold brackets and backslashes, so nothing but the star is special.
bool matches(std::string_view name, std::string_view pattern) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos) return name == pattern;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  for (pattern.remove_prefix(star + 1); (star = pattern.find('*')) != std::string_view::npos;
       pattern.remove_prefix(star + 1)) {
    const size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
  }
  return name.ends_with(pattern);
}

}  // namespace

NamedTensors matching(const NamedTensors& tensors, std::string_view pattern) {
  NamedTensors found;
  std::vector<std::string> names;
  for (const auto& named : tensors) {
    if (matches(names.emplace_back(named.first), pattern)) found.push_back(named);
  }
  check(!found.empty(), "no parameter matches '{}'; there are {}", pattern, list_names(names));
  return found;
}

std::string list_names(const std::vector<std::string>& names) {
  constexpr size_t kMostListed = 8;
  const std::span listed = std::span(names).first(std::min(names.size(), kMostListed));
  const std::string text = join(listed, ", ", [](const std::string& name) { return "'" + name + "'"; });
  return names.size() > kMostListed ? format_text("{} and {} more", text, names.size() - kMostListed)
         : names.empty()            ? "none"
                                    : text;
}

}  // namespace ferrule::train
