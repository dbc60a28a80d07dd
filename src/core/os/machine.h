// What each system reports in its own way. The rest of the library asks cpu_info.h, which applies limits and defaults.
#pragma once

#include <cstdint>
#include <filesystem>

namespace ferrule::os {

/// The CPUs that this process may run on.
int allowed_cpus();

/// Both are 0 if the system does not tell.
struct InstalledMemory {
  uint64_t ram = 0;
  uint64_t swap = 0;
};

InstalledMemory installed_memory();

/// For one core. It is 0 or less if the system does not tell.
int64_t reported_level2_bytes();

struct ArmFeatures {
  bool has_dot_products = false;
  bool has_matrix_products = false;  ///< I8MM and BF16.
};

ArmFeatures arm_features();

/// Asks for the use of AMX's registers.
bool may_use_tiles();

/// Empty if the system does not tell. Windows asks its loader instead.
std::filesystem::path program_path();

}  // namespace ferrule::os
