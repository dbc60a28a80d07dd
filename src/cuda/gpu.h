// All that the plug-in does. Everything that can be decided without CUDA is decided in the library.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "cuda/kernels/movement.h"
#include "cuda/kernels/recurrent_cell.h"
#include "cuda/kernels/row_kernels.h"
#include "cuda/library_calls.h"

namespace ferrule::cuda {

using KernelLaunch =
    std::variant<Pointwise, Typed<double>, Typed<int64_t>, Optimize, Copy, Gather, Scatter, Resample, Likelihood,
                 RecurrentCell, Reduce<float>, Reduce<int64_t>, ArgExtreme, Softmax, Normalize, Attention>;

template <class Kernel>
concept WorksOnRows = requires(Kernel kernel) { kernel.rows(); };
template <class Kernel>
concept MayFault = requires(Kernel kernel) { kernel.fault; };

/// Its functions throw Error, and are called by one thread at a time. None is given empty work.
class GpuStream {
 public:
  /// Launches that can be repeated on the stream that recorded them.
  class Recording {
   public:
    virtual ~Recording() = default;
  };

  virtual ~GpuStream() = default;

  /// The source may be reused when this returns.
  virtual void upload(void* target, const void* source, size_t bytes) = 0;
  virtual void download(void* target, const void* source, size_t bytes) = 0;
  virtual void copy(void* target, const void* source, size_t bytes) = 0;

  virtual void launch(const KernelLaunch& kernel) = 0;
  virtual void launch(const GemmCall& product) = 0;
  virtual void launch(const Convolution& convolution) = 0;
  virtual void launch(const Pooling& pooling) = 0;

  /// Until `end_recording`, launches are kept instead of run, and nothing else may be called. Each has run before.
  virtual void begin_recording() = 0;
  /// Null if they could not be kept.
  virtual std::unique_ptr<Recording> end_recording() = 0;
  virtual void replay(const Recording& recording) = 0;

  /// Marks the end of the work so far, and has another stream wait for that.
  virtual void hold_up(GpuStream& other) = 0;
  virtual void synchronize() = 0;
  /// Whether a kernel has raised its Fault since the last call.
  virtual bool take_fault() = 0;
  virtual void* native_handle() = 0;
};

/// Its functions may be called from any thread.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual std::string description() const = 0;
  /// Memory that any stream may use at once, or null if there is too little.
  virtual void* allocate(size_t bytes) = 0;
  /// Frees it after the work that any stream has so far.
  virtual void release(void* memory) noexcept = 0;
  /// Waits for that work.
  virtual void wait_for_all_streams() = 0;
  /// A new stream, or one that stands for the caller's.
  virtual std::unique_ptr<GpuStream> make_stream(std::optional<void*> native_handle) = 0;
};

/// What a plug-in exports, with C linkage.
inline constexpr const char* kDigestSymbol = "ferrule_gpu_source_digest";  // const char* ()
inline constexpr const char* kOpenSymbol = "ferrule_open_gpu";             // Gpu* (), which throws if there is none

}  // namespace ferrule::cuda
