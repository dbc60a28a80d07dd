// With FERRULE_CUDA_PLUGIN naming this library, the devices "cuda" and "cuda:1" are simulated ones. The variables
// FERRULE_SIMULATED_REFUSALS, _COLLECTION and _COMPILER set the fields of their Simulation.
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/source_digest.h"
#include "ferrule/export.h"
#include "simulated_gpu/simulated_gpu.h"

using namespace ferrule;
using namespace ferrule::cuda;

namespace {

std::array<SimulatedGpu*, 2> gpus;

std::string setting(const std::string& name) {
  const char* const value = std::getenv(("FERRULE_SIMULATED_" + name).c_str());
  return value ? value : "";
}

}  // namespace

extern "C" FERRULE_API const char* ferrule_gpu_source_digest() { return source_digest().data(); }
extern "C" FERRULE_API int ferrule_count_gpus() { return gpus.size(); }

extern "C" FERRULE_API Gpu* ferrule_open_gpu(int ordinal) {
  SimulatedGpu* const gpu = gpus.at(ordinal) = make_simulated_gpu().release();
  gpu->simulation = {.refused_share = std::strtod(setting("REFUSALS").c_str(), nullptr),
                     .collection = setting("COLLECTION"),
                     .compiler = setting("COMPILER")};
  return gpu;
}

/// What a GPU has been given since the last call, as JSON.
extern "C" FERRULE_API const char* ferrule_take_simulation_log(int ordinal) {
  thread_local std::string text;
  const SimulationLog log = gpus.at(ordinal)->take_log();
  text = nlohmann::json{{"submissions", log.submissions}, {"streams", log.streams}, {"launches", log.launches}}.dump();
  return text.c_str();
}
