#pragma once

#include <map>
#include <set>

#include "backend/backend.h"
#include "cuda/gpu_queue.h"

namespace ferrule::cuda {

/// An elementwise chain, in the forms that NVRTC and the interpreter take.
struct Chain {
  Pointwise kernel;
  std::shared_ptr<const std::string> source;
};

/// Attention that suits cuDNN, and the same for our kernel.
struct AttentionWithFallback {
  AttentionCall call;
  FlashAttention<StridedKeys> kernel;
};

/// Launches the steps of one engine. It chooses among a library's algorithms, and where a library refuses a call it
/// takes a plainer way: the first algorithm, then the call without its epilogue, and at last a kernel of ours.
class Launcher {
 public:
  Launcher(Device device, const AcceleratorOptions& options);

  static void launch(GpuQueue& queue, const KernelLaunch& kernel) { queue.launch(kernel); }
  void launch(GpuQueue& queue, const Chain& chain);
  void launch(GpuQueue& queue, const GemmCall& call);
  void launch(GpuQueue& queue, const Convolution& call);
  void launch(GpuQueue& queue, const AttentionWithFallback& attention);

  std::string tuned_choices() const;

 private:
  template <class Call>
  uint64_t key_of(const Call& call) const;
  template <class Call>
  bool try_library(GpuQueue& queue, Call call);
  /// Tries the call with its epilogue and then without, in which case `finish` follows.
  template <class Call>
  bool try_with_epilogue(GpuQueue& queue, const Call& call, const FinishSums& finish);
  /// Logs each message once.
  void report(Severity severity, const std::string& message);

  uint64_t device_key_;
  Logger logger_;
  bool tunes_;
  bool uses_libraries_;
  mutable std::mutex mutex_;
  std::map<uint64_t, int> algorithms_;  // By the hash of the GPU's description and a call's form.
  std::set<std::string> reported_;
};

/// Of a binder of the CUDA backend.
Launcher& launcher_of(const Binder& binder);

}  // namespace ferrule::cuda
