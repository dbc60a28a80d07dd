// A GPU on the host. It runs the kernels' own code over their whole grids, and the libraries' calls as their arguments
// are documented. It refuses what the real one would, as far as that is known.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <set>

#include "cuda/gpu.h"

namespace ferrule::cuda {

struct Simulation {
  /// The libraries refuse this share of all forms, chosen by the seed.
  double refused_share = 0;
  uint64_t seed = 0;
  /// If it is not empty, each source for NVRTC and each form for cuDNN is left there as a file.
  std::filesystem::path collection{};
  /// If it is not empty, this command compiles chains for the host. Otherwise they are evaluated from their text.
  std::string compiler{};
  bool fails_to_record = false;
};

/// What a simulated GPU has been given.
struct SimulationLog {
  std::map<std::string, int> launches;  ///< By kind, one by one or in a graph.
  int submissions = 0;                  ///< Launches, copies and replays outside any graph.
  std::set<uintptr_t> streams;          ///< Those that these were given to.
  int recordings = 0;
  int replays = 0;
  int timings = 0;
  int slower_algorithms = 0;  ///< Launches of a candidate that is not the fastest.
};

class SimulatedGpu : public Gpu {
 public:
  Simulation simulation;

  virtual SimulationLog take_log() = 0;
  /// As the owner of a stream would. The result launches the graph.
  virtual void begin_capture(void* stream) = 0;
  virtual std::function<void()> end_capture(void* stream) = 0;
};

std::unique_ptr<SimulatedGpu> make_simulated_gpu();

/// `fault` is the flag that the kernel may raise.
void run_grid(const KernelLaunch& kernel, int* fault);
/// Each throws if the library would fail on the call.
void evaluate(const GemmCall& product);
void evaluate(const Convolution& convolution);
void evaluate(const AttentionCall& attention);
/// What runs the source of a chain.
std::function<void(const ChainArguments&)> load_chain(const std::string& source, const std::string& compiler);

}  // namespace ferrule::cuda
