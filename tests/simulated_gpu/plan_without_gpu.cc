// Gives what a simulated GPU has collected to the real NVRTC and cuDNN, which can both work for a GPU that is not
// there.
//
//   ferrule_plan_without_gpu FILE...
//
// It prints a line for each file: its name, and then the registers of its kernel, cuDNN's engine, "offered" or
// "refused".
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <span>

#include "cuda/plugin/compile_chain.h"
#include "cuda/plugin/cudnn_plan.h"

using namespace ferrule::cuda;

namespace {

constexpr int kCapability = 90;
// An H100, by NVIDIA's published figures.
constexpr const char* kProperties = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "cudaDeviceId": 0, "pciDeviceId": 9008, "driverVer": 13000,
  "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132, "warpSize": 32,
  "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32,
  "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxSharedMemoryPerSM": 233472, "totalGlobalMem": 85000000000,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "l2CacheSize": 52428800})";

std::string compile(const std::string& source) {
  const auto [cubin, log] = compile_chain(source, kCapability);
  const bool is_clean = log.find(" 0 bytes stack frame, 0 bytes spill stores") != std::string::npos &&
                        log.find("warning") == std::string::npos;
  if (!cubin.empty() && is_clean)
    return log.substr(log.find("Used "), log.find(" registers") - log.find("Used ")) + " registers";
  std::fprintf(stderr, "%s%s", source.c_str(), log.c_str());
  return "refused";
}

template <class Form>
std::string plan(const std::string& bytes) {
  Form form;
  std::memcpy(&form, bytes.data(), std::min(bytes.size(), sizeof(form)));
  CudnnPlan planned(form, {.properties = kProperties, .capability = kCapability, .workspace_bytes = 64 << 20});
  // Attention's kernel is generated, and then only a real driver can load it.
  if constexpr (std::is_same_v<Form, AttentionCall::Form>) return planned.is_offered() ? "offered" : "refused";
  return planned.has_candidate(0) ? planned.name_of(0) : "refused";
}

}  // namespace

// For attention, the frontend asks the runtime for the GPU's generation. The linker brings those calls here.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, cert-dcl37-c, cert-dcl51-cpp)
extern "C" cudaError_t __wrap_cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

extern "C" cudaError_t __wrap_cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  properties->major = kCapability / 10;
  return cudaSuccess;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, cert-dcl37-c, cert-dcl51-cpp)

int main(int argc, char** argv) try {
  // Without a library of that name, cuDNN leaves out the engines that generate their kernels.
  dlopen(FERRULE_DRIVER_STUB, RTLD_NOW);
  for (const std::filesystem::path path : std::span(argv, argc).subspan(1)) {
    std::ifstream file(path, std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    const std::string outcome = path.extension() == ".chain"       ? compile(bytes)
                                : path.extension() == ".attention" ? plan<AttentionCall::Form>(bytes)
                                                                   : plan<Convolution::Form>(bytes);
    std::printf("%s %s\n", path.filename().c_str(), outcome.c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
