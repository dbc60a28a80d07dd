#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "ferrule/custom_operator.h"
#include "ferrule/limits.h"
#include "ferrule/logger.h"
#include "ferrule/stream.h"

namespace ferrule {

enum class Optimization : uint8_t {
  kNone,      ///< The graph runs as it was written.
  kBasic,     ///< Constants are folded and the graph is simplified, in standard operators.
  kExtended,  ///< Also fuses neighbouring operators into single kernels.
  kAll,       ///< Also uses algorithms that round differently, such as Winograd convolution.
};

enum class Precision : uint8_t {
  kFull,   ///< Every tensor has the type that the model gives it.
  kMixed,  ///< Large weights and large activations are kept as float16. Arithmetic stays float.
};

/// How closely the GEMMs of floats must come to the exact result, in MatMul, convolution, attention and recurrent
/// layers. Each device takes the fastest kernel that keeps the promise, layer by layer. The names are PyTorch's.
enum class MatmulPrecision : uint8_t {
  kHighest,  ///< As closely as float32 arithmetic does.
  kHigh,     ///< About as closely as TF32, or better.
  kMedium,   ///< As closely as bfloat16, or better.
};

/// Which nodes run on which of the providers. What no other provider takes runs on the CPU.
struct Placement {
  enum class Mode : uint8_t {
    kAutomatic,  ///< A node goes to the first provider that has it, if it is large or its input is there already.
    kCpuOnly,
  };

  Mode mode = Mode::kAutomatic;
  /// A node is large if one of its tensors has this many bytes, or a size that is not fixed.
  size_t least_bytes = size_t{16} << 10;
  /// Device names, by operator type and by node name. A name wins over a type, and both over the mode.
  std::map<std::string, std::string> by_operator{};
  std::map<std::string, std::string> by_node{};
};

struct Options {
  /// The threads that one node may use, the caller's included. 0 means every CPU that the process may use.
  int threads = 0;
  Optimization optimization = Optimization::kAll;
  Logger logger{};

  /// Runs nodes that do not depend on each other at the same time.
  bool parallel = false;
  /// How many of them. 0 means one for each CPU.
  int inter_threads = 0;

  Precision precision = Precision::kFull;
  /// Lets a GPU round the operands of float GEMMs and convolutions to 10 bits of mantissa.
  bool allow_tf32 = false;
  /// Faster algorithms are passed over if they would need more temporary bytes than this, and more than the plain ones.
  std::optional<size_t> workspace_limit{};
  /// Keeps the memory of activations from one run to the next.
  bool memory_pool = true;
  /// A run fails with kOutOfMemory if the activations of all runs in progress would take more bytes than this.
  std::optional<size_t> memory_limit{};
  /// Times each step of each run: see `Engine::take_profile`.
  bool profiling = false;
  Limits limits{};

  /// Device names, the most preferred first. One that is absent is passed over if a later one is there.
  std::vector<std::string> providers{};
  Placement placement{};
  std::vector<CustomOperator> operators{};
  /// Intermediate tensors, by name, that become outputs after the model's own.
  std::vector<std::string> extra_outputs{};
  /// Sizes for the dynamic axes of inputs, by the name or the denotation that the model gives them.
  std::map<std::string, int64_t> fixed_sizes{};
  /// If this is not empty, the model is also written there as ONNX, with the optimizations up to kBasic.
  std::string optimized_model_path{};

  /// Engine files are used in place. If this is false they are copied, and nothing depends on them afterwards.
  bool map_engine_files = true;
  /// If this is false, only an engine file's graph is checked for damage, and not its weights.
  bool check_weights = true;

  /// Runs on the CPU take denormal floats, those below about 1.2e-38, as zero. Some processors are a hundred times
  /// slower on them. The calling thread's own floating-point mode is restored afterwards.
  bool denormal_as_zero = false;
  /// If this is unset, the variable FERRULE_MATMUL_PRECISION decides, then an engine file's own setting, and then it is
  /// kHighest.
  std::optional<MatmulPrecision> matmul_precision{};
  /// An encoder computes only the tokens that its mask keeps, and the padded rows of its outputs are zeros.
  bool skip_padding = false;

  /// Tensors that take the place of an ONNX model's initializers of those names, types and shapes. Loading copies them.
  std::map<std::string, Tensor, std::less<>> initializers{};
  /// The bytes of a model's external data files, by the names that it gives them. They are read only while it loads.
  std::map<std::string, Tensor, std::less<>> external_files{};

  /// A stream of one of the providers. All runs then use that in place of streams of their own, and still wait for it.
  std::optional<Stream> compute_stream{};
};

/// Ways to stop a run early, with kCancelled. It stops at the next piece of work, usually within a millisecond.
struct FERRULE_API RunOptions {
  /// With a deadline this long from now.
  static RunOptions within(double seconds);

  std::stop_token stop_token{};
  std::optional<std::chrono::steady_clock::time_point> deadline{};
  /// Asked before each piece of work, from any of the run's threads. So it must be quick.
  std::function<bool()> should_stop{};
};

}  // namespace ferrule
