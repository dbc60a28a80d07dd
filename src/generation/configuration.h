#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "io/json.h"

namespace ferrule {

/// The settings in the JSON files of an export. A key is looked up in one section after another, and null is absent.
class Configuration {
 public:
  /// Adds the given objects of a file, if that is in the folder or, for a folder named onnx, beside it. An empty name
  /// stands for the whole file. Returns whether there were any.
  bool add(const std::filesystem::path& folder, const char* file,
           std::initializer_list<std::string_view> objects = {""});

  /// Null if the key is absent.
  const Json* find(const char* key) const;
  /// The file that has the key.
  std::string origin(const char* key) const;

  /// A setting that is one whole number or a list of them. Empty if it is absent.
  std::vector<int64_t> integers(const char* key) const;
  /// The first of the keys that has a whole number of 0 or more.
  std::optional<int64_t> first_of(std::initializer_list<const char*> keys) const;
  /// A whole number within the key's value. Programs that know only one type of number write it as 48.0.
  int64_t as_integer(const char* key, const Json& item) const;
  /// Throws that the key's value, or an item of it, is not what is `expected`.
  [[noreturn]] void refuse(const char* key, const Json& item, std::string_view expected) const;

 private:
  struct Section {
    std::filesystem::path path;
    Json values;
  };

  const Section* section_with(const char* key) const;

  std::vector<Section> sections_;
};

}  // namespace ferrule
