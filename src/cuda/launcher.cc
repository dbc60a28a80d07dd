#include "cuda/launcher.h"

#include <bit>

#include "core/check.h"
#include "core/hash.h"
#include "cuda/chain_source.h"
#include "io/little_endian.h"

namespace ferrule::cuda {
namespace {

// A heuristic's first choice is often not the fastest, but the fastest is seldom beyond its first few.
constexpr int kTimedCandidates = 6;
constexpr size_t kKeyBytes = sizeof(uint64_t);
constexpr size_t kMostReports = 64;
// Some of cuDNN's kernels spread the batch over an axis of their grid, and fail only when they are launched.
constexpr int64_t kMostImages = 65535;

template <class T>
uint64_t hash_of_bytes(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  return hash_of({reinterpret_cast<const char*>(&value), sizeof(T)});
}

bool is_within_limits(const GemmCall::Form& form) {
  return std::ranges::all_of(std::array{form.a, form.b, form.d}, [](const GemmCall::Layout& layout) {
    return std::max({layout.rows, layout.cols, layout.leading}) <= INT32_MAX;
  });
}

bool is_within_limits(const Convolution::Form& form) {
  return form.x[0] <= kMostImages &&
         std::max({elements_of(form.x), elements_of(form.w), elements_of(form.y)}) <= INT32_MAX &&
         std::max({std::ranges::max(form.strides), std::ranges::max(form.dilations)}) <= INT32_MAX;
}

bool is_within_limits(const AttentionCall::Form& form) {
  const auto is_small = [](const AttentionCall::Layout& layout) { return elements_of(layout.sizes) <= INT32_MAX; };
  return std::max(form.q.sizes[0], form.q.sizes[1]) <= kMostImages &&
         std::ranges::all_of(std::array{form.q, form.k, form.v, form.o, form.bias}, is_small);
}

std::string text_of(const GemmCall::Form& form) {
  return format_text("{} GEMMs of {} × {} × {} in {}", form.batch, form.d.cols, form.d.rows,
                     form.transposes_a ? form.a.rows : form.a.cols, form.arithmetic.operands);
}

std::string text_of(const Convolution::Form& form) {
  return format_text("a convolution of {} with {} in {}", Shape(form.x), Shape(form.w), form.arithmetic.operands);
}

}  // namespace

Launcher::Launcher(Device device, const AcceleratorOptions& options)
    : device_key_(hash_of(DeviceDriver::of(device).description())),
      logger_(options.logger),
      tunes_(options.tunes),
      uses_libraries_(options.uses_libraries) {
  for (std::string_view rest = options.tuned_choices; rest.size() > kKeyBytes; rest.remove_prefix(kKeyBytes + 1))
    algorithms_[LittleEndianReader(rest).number(kKeyBytes)] = static_cast<uint8_t>(rest[kKeyBytes]) % kTimedCandidates;
}

std::string Launcher::tuned_choices() const {
  const std::scoped_lock lock(mutex_);
  std::string bytes;
  for (const auto& [key, algorithm] : algorithms_)
    bytes += little_endian(key, kKeyBytes) + static_cast<char>(algorithm);
  return bytes;
}

void Launcher::report(Severity severity, const std::string& message) {
  if (severity < logger_.threshold) return;
  std::unique_lock lock(mutex_);
  if (reported_.size() == kMostReports || !reported_.insert(message).second) return;
  lock.unlock();
  logger_.log(severity, message);
}

template <class Call>
uint64_t Launcher::key_of(const Call& call) const {
  return std::rotl(device_key_, 1) ^ hash_of_bytes(call.form);
}

template <class Call>
bool Launcher::try_library(GpuQueue& queue, Call call) {
  if (!uses_libraries_ || !is_within_limits(call.form)) return false;
  const uint64_t key = key_of(call);
  std::unique_lock lock(mutex_);
  auto choice = algorithms_.find(key);
  if (choice == algorithms_.end() && tunes_) {
    // No call writes what it reads, so each may be repeated on the run's own operands.
    std::vector<double> seconds;
    for (; call.algorithm < kTimedCandidates; ++call.algorithm) {
      const std::optional<double> time = queue.time(call);
      if (!time) break;
      seconds.push_back(*time);
    }
    choice = algorithms_.emplace(key, std::ranges::min_element(seconds) - seconds.begin()).first;
  }
  call.algorithm = choice == algorithms_.end() ? 0 : choice->second;
  lock.unlock();
  if (queue.try_launch(call)) return true;
  return std::exchange(call.algorithm, 0) != 0 && queue.try_launch(call);
}

template <class Call>
bool Launcher::try_with_epilogue(GpuQueue& queue, const Call& call, const FinishSums& finish) {
  if (try_library(queue, call)) return true;
  Call plain = call;
  plain.form.epilogue = {};
  plain.addends = {};
  if (plain.form == call.form || !try_library(queue, plain)) return false;
  queue.launch(finish);
  report(Severity::kInfo,
         format_text("the epilogue of {} was refused, so it takes a pass of its own", text_of(call.form)));
  return true;
}

void Launcher::launch(GpuQueue& queue, const Chain& chain) {
  if (uses_libraries_ && queue.try_launch(ChainCall{chain.source.get(), chain_arguments(chain.kernel)})) return;
  queue.launch(chain.kernel);
  report(Severity::kWarning, "NVRTC has not compiled an elementwise chain, so that is interpreted");
}

void Launcher::launch(GpuQueue& queue, const GemmCall& call) {
  const GemmCall::Form& form = call.form;
  const FinishSums finish{form.d.cols,  form.d.rows, form.d.leading, form.arithmetic.result, form.epilogue.activation,
                          call.addends, call.d};
  if (try_with_epilogue(queue, call, finish)) return;
  queue.launch(PlainGemm{call});
  report(Severity::kWarning, format_text("cuBLASLt does not take {}, so a slow kernel runs instead", text_of(form)));
}

void Launcher::launch(GpuQueue& queue, const Convolution& call) {
  const Convolution::Form& form = call.form;
  const FinishSums finish{elements_of(form.y) / form.y[1], form.y[1],    form.y[1], form.arithmetic.result,
                          form.epilogue.activation,        call.addends, call.y};
  if (try_with_epilogue(queue, call, finish)) return;
  queue.launch(PlainConvolution{call});
  report(Severity::kWarning, format_text("cuDNN does not take {}, so a slow kernel runs instead", text_of(form)));
}

void Launcher::launch(GpuQueue& queue, const AttentionWithFallback& attention) {
  const AttentionCall::Form& form = attention.call.form;
  FlashAttention<StridedKeys> kernel = attention.kernel;
  kernel.only_mends = try_library(queue, attention.call);
  if (!kernel.only_mends || form.has_bias) queue.launch(kernel);
  if (kernel.only_mends) return;
  report(Severity::kInfo, format_text("cuDNN does not take attention of {} to {}, so that runs without tensor cores",
                                      Shape(form.q.sizes), Shape(form.k.sizes)));
}

}  // namespace ferrule::cuda
