#include "cuda/plugin/compile_chain.h"

#include <nvrtc.h>

#include <array>

#include "chain_headers.h"

namespace ferrule::cuda {
namespace {

// NVRTC has no standard library, and knows the mathematical functions without one.
constexpr const char* kIntegerTypes =
    "#pragma once\n"
    "using int8_t = signed char; using uint8_t = unsigned char; using uint16_t = unsigned short;\n"
    "using int32_t = int; using int64_t = long;\n";

constexpr std::array kHeaderNames{
    "cmath", "cstdint", "core/any_device.h", "core/opcode.h", "cuda/kernels/scalar.h", "cuda/kernels/chain.h"};
constexpr std::array kHeaders{"", kIntegerTypes, kAnyDeviceHeader, kOpcodeHeader, kScalarHeader, kChainHeader};

}  // namespace

CompiledChain compile_chain(const std::string& source, int capability) {
  nvrtcProgram program = nullptr;
  nvrtcResult result =
      nvrtcCreateProgram(&program, source.c_str(), "chain.cu", kHeaders.size(), kHeaders.data(), kHeaderNames.data());
  if (result != NVRTC_SUCCESS) return {{}, nvrtcGetErrorString(result)};
  const std::string architecture = "--gpu-architecture=sm_" + std::to_string(capability);
  // A product and a sum are each rounded, as the interpreter and the CPU round them.
  const std::array options{architecture.c_str(), "--std=c++20", "--fmad=false", "--ptxas-options=-v"};
  result = nvrtcCompileProgram(program, options.size(), options.data());

  CompiledChain compiled;
  size_t size = 0;
  if (nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS && size > 0) {
    compiled.log.resize(size - 1);
    nvrtcGetProgramLog(program, compiled.log.data());
  }
  if (result == NVRTC_SUCCESS && nvrtcGetCUBINSize(program, &size) == NVRTC_SUCCESS) {
    compiled.cubin.resize(size);
    if (nvrtcGetCUBIN(program, compiled.cubin.data()) != NVRTC_SUCCESS) compiled.cubin.clear();
  }
  nvrtcDestroyProgram(&program);
  return compiled;
}

}  // namespace ferrule::cuda
