// All that the plug-in does. Everything that can be decided without CUDA is decided in the library.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "cuda/kernels/block_quantized.h"
#include "cuda/kernels/elementwise.h"
#include "cuda/kernels/movement.h"
#include "cuda/kernels/paged_attention.h"
#include "cuda/kernels/recurrent_cell.h"
#include "cuda/kernels/row_kernels.h"
#include "cuda/kernels/sampling.h"

namespace ferrule::cuda {

using KernelLaunch =
    std::variant<Pointwise, Typed<double>, Typed<int64_t>, Optimize, Copy, Gather, Scatter, UpdateCache, Rotate,
                 Resample, Likelihood, RecurrentCell, Reduce<float>, Reduce<int64_t>, ArgExtreme, Softmax, Normalize,
                 Pool, MaxPoolGradient, FlashAttention<StridedKeys>, FlashAttention<PagedKeys>, AppendToCache,
                 MergeAttention, Dequantize, QuantizedGemv, Sample, FinishSums, PlainGemm, PlainConvolution>;

template <class Kernel>
concept MayFault = requires(Kernel kernel) { kernel.fault; };

/// An elementwise chain for NVRTC. Its source defines the kernel `chain`, which has a block for each
/// `kChainBlockElements` elements.
struct ChainCall {
  const std::string* source;
  ChainArguments arguments;
};

using LibraryCall = std::variant<ChainCall, GemmCall, Convolution, AttentionCall>;

/// Its functions throw Error, and are called by one thread at a time. None is given empty work.
class GpuStream {
 public:
  /// Work that can be repeated, as one launch, on the stream that recorded it.
  class Recording {
   public:
    virtual ~Recording() = default;
    /// Gives the copy of that number other addresses, for the replays that follow.
    virtual void redirect_copy(size_t number, void* target, const void* source, size_t bytes) = 0;
  };

  virtual ~GpuStream() = default;

  /// The source may be reused when this returns. In a recording, memory on the host must be pinned, and each replay
  /// reads or writes it.
  virtual void upload(void* target, const void* source, size_t bytes) = 0;
  virtual void download(void* target, const void* source, size_t bytes) = 0;
  /// A recording numbers these.
  virtual void copy(void* target, const void* source, size_t bytes) = 0;

  virtual void launch(const KernelLaunch& kernel) = 0;
  /// Returns false, and does nothing, if the library does not support the call or has no such candidate.
  virtual bool try_launch(const LibraryCall& call) = 0;

  /// Until `end_recording`, copies and launches are kept instead of run, and nothing else may be called.
  virtual void begin_recording() = 0;
  /// Throws if they could not be kept.
  virtual std::unique_ptr<Recording> end_recording() = 0;
  virtual void replay(const Recording& recording) = 0;
  /// The same, but it waits, and returns the seconds that the GPU took.
  virtual double time_replay(const Recording& recording) = 0;

  /// Whether its owner is making a CUDA graph of what it is given. It then takes only launches and `copy`.
  virtual bool is_being_captured() = 0;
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

  /// It names the GPU and the versions of the libraries, so equal descriptions rank algorithms alike.
  virtual std::string description() const = 0;
  /// Memory that any stream may use at once, or null if there is too little. It is freed after the work that any stream
  /// has when it is dropped.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  /// The same on the host.
  virtual std::shared_ptr<std::byte> allocate_pinned(size_t bytes) = 0;
  /// The first waits for ours, and the second for everybody's.
  virtual void wait_for_all_streams() = 0;
  virtual void wait_for_device() = 0;
  /// A new stream, or one that stands for the caller's.
  virtual std::unique_ptr<GpuStream> make_stream(std::optional<void*> native_handle) = 0;
};

/// What a plug-in exports, with C linkage. The last two throw if there is no GPU, or that one cannot be used.
inline constexpr const char* kDigestSymbol = "ferrule_gpu_source_digest";  // const char* ()
inline constexpr const char* kCountSymbol = "ferrule_count_gpus";          // int ()
inline constexpr const char* kOpenSymbol = "ferrule_open_gpu";             // Gpu* (int ordinal)

}  // namespace ferrule::cuda
