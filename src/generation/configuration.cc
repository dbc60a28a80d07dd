#include "generation/configuration.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "core/os/files.h"
#include "core/os/paths.h"

namespace ferrule {

bool Configuration::add(const std::filesystem::path& folder, const char* file,
                        std::initializer_list<std::string_view> objects) {
  std::error_code ignored;
  const bool is_beside = !is_regular_file(folder / file, ignored) && folder.filename() == "onnx";
  const std::filesystem::path path = (is_beside ? folder.parent_path() : folder) / file;
  if (!is_regular_file(path, ignored)) return false;
  const size_t before = sections_.size();
  try {
    // No text is read from it, so it does no harm if its encoding is guessed.
    const Json whole = parse_json(read_file(path), {.logger = {.threshold = Severity::kError}});
    check(whole.is_object(), "it is not a JSON object");
    for (const std::string_view name : objects) {
      const Json values = name.empty() ? whole : whole.value(std::string(name), Json());
      if (values.is_object()) sections_.push_back({path, values});
    }
  } catch (...) {
    rethrow_with_context(format_text("'{}'", path_text(path)));
  }
  return sections_.size() > before;
}

const Configuration::Section* Configuration::section_with(const char* key) const {
  const auto found = std::ranges::find_if(sections_, [&](const Section& section) {
    return section.values.contains(key) && !section.values[key].is_null();
  });
  return found == sections_.end() ? nullptr : &*found;
}

const Json* Configuration::find(const char* key) const {
  const Section* const section = section_with(key);
  return section ? &section->values[key] : nullptr;
}

std::string Configuration::origin(const char* key) const {
  const Section* const section = section_with(key);
  return section ? path_text(section->path) : "";
}

std::vector<int64_t> Configuration::integers(const char* key) const {
  const Json* const value = find(key);
  std::vector<int64_t> numbers;
  if (value == nullptr) return numbers;
  for (const Json& item : value->is_array() ? *value : Json::array({*value})) numbers.push_back(as_integer(key, item));
  return numbers;
}

std::optional<int64_t> Configuration::first_of(std::initializer_list<const char*> keys) const {
  for (const char* key : keys) {
    if (const std::vector<int64_t> values = integers(key); !values.empty() && values[0] >= 0) return values[0];
  }
  return std::nullopt;
}

int64_t Configuration::as_integer(const char* key, const Json& item) const {
  if (item.is_number_integer()) return item.get<int64_t>();
  const double number = item.is_number() ? item.get<double>() : NAN;
  if (std::trunc(number) != number || std::abs(number) >= 0x1p63) refuse(key, item, "a whole number");
  return static_cast<int64_t>(number);
}

void Configuration::refuse(const char* key, const Json& item, std::string_view expected) const {
  fail(ErrorCode::kInvalidArgument, "'{}' in '{}' must be {}, but is {}", key, origin(key), expected,
       format_json(item));
}

}  // namespace ferrule
