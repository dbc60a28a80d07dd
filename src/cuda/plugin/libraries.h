// Runs the calls of library_calls.h. Each form is planned when it is first met, for all the streams of a GPU.
#pragma once

#include <map>
#include <mutex>

#include "cuda/gpu.h"
#include "cuda/plugin/status.h"

namespace ferrule::cuda {

/// Where a call runs. Calls on one stream follow each other, so they share its workspace.
struct CallSite {
  static constexpr size_t kWorkspaceBytes = size_t{64} << 20;

  cudaStream_t stream;
  void* workspace;
  /// A handle has streams and memory of its own, so each stream has one, which is made when it is first needed.
  std::shared_ptr<void>& cudnn_handle;
  /// Is given the plan of the call, whose kernels must stay loaded while work or a graph names them.
  std::shared_ptr<const void>& plan;
};

/// The libraries' fast kernels load 16 bytes at a time, and a caller's tensor or a slice may start anywhere.
inline bool is_aligned(const void* data) { return reinterpret_cast<uintptr_t>(data) % 16 == 0; }

/// The plans of a library, of which it keeps a bounded number for ever new shapes.
template <class Key, class Plan>
class PlanCache {
 public:
  template <class... Arguments>
  Plan& plan_for(const Key& key, const CallSite& site, const Arguments&... arguments) {
    auto found = plans_.find(key);
    if (found == plans_.end()) {
      if (plans_.size() == kMostPlans) plans_.clear();
      found = plans_.emplace(key, std::make_shared<Plan>(arguments...)).first;
    }
    site.plan = found->second;
    return *found->second;
  }

 private:
  static constexpr size_t kMostPlans = 4096;

  std::map<Key, std::shared_ptr<Plan>> plans_;
};

/// One of NVIDIA's libraries. One thread at a time calls it.
class Library {
 public:
  virtual ~Library() = default;
  /// As `GpuStream::try_launch`, for the calls that are this library's.
  virtual bool try_launch(const LibraryCall& call, const CallSite& site) = 0;
};

std::unique_ptr<Library> open_cublas();
std::unique_ptr<Library> open_cudnn();
/// For a compute capability, as in 90.
std::unique_ptr<Library> open_nvrtc(int capability);

/// Those of one GPU, for any thread. Each is opened when it is first needed, since cuDNN takes a while to start.
class Libraries {
 public:
  explicit Libraries(int capability) : capability_(capability) {}

  bool try_launch(const LibraryCall& call, const CallSite& site) {
    const bool is_chain = std::holds_alternative<ChainCall>(call);
    const bool is_gemm = std::holds_alternative<GemmCall>(call);
    Slot& slot = is_chain ? nvrtc_ : is_gemm ? cublas_ : cudnn_;
    const std::scoped_lock lock(slot.mutex);
    if (!slot.library) slot.library = is_chain ? open_nvrtc(capability_) : is_gemm ? open_cublas() : open_cudnn();
    return slot.library->try_launch(call, site);
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::unique_ptr<Library> library;
  };

  int capability_;
  Slot cublas_;
  Slot cudnn_;
  Slot nvrtc_;
};

}  // namespace ferrule::cuda
