#pragma once

#include <filesystem>
#include <vector>

namespace ferrule::os {

/// A library that stays loaded for as long as the process lives.
class SharedLibrary {
 public:
  /// Throws kUnsupported, with the loader's reason, if it cannot be loaded.
  explicit SharedLibrary(const std::filesystem::path& path);
  static bool can_be_loaded(const char* name);
  /// What the program itself exports.
  static SharedLibrary of_program();

  /// As the system's loader gave it.
  void* handle() const { return handle_; }

  /// Null if there is none of that name.
  template <class Signature>
  Signature* function(const char* name) const {
    return reinterpret_cast<Signature*>(symbol(name));
  }

 private:
  SharedLibrary() = default;
  void* symbol(const char* name) const;

  void* handle_ = nullptr;
};

/// The folder of the library that this code is in, and that of the program, as far as the system tells.
std::vector<std::filesystem::path> own_folders();

}  // namespace ferrule::os
