#pragma once

#include <string>
#include <vector>

namespace ferrule::cuda {

struct CompiledChain {
  std::vector<char> cubin;  ///< Empty if NVRTC has failed.
  std::string log;          ///< With what ptxas says of registers, stack frames and spills.
};

/// For a compute capability, as in 90. It needs no GPU.
CompiledChain compile_chain(const std::string& source, int capability);

}  // namespace ferrule::cuda
