#include "cpu/common/machine_limits.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "core/buffer.h"

namespace ferrule::cpu {
namespace {

// The best of several tries, since other work on the machine can only slow one down.
double best_rate(const Threads& threads, FunctionRef<int64_t(int64_t part)> work) {
  constexpr int kTries = 12;
  double best = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    std::atomic<int64_t> done{0};
    const auto start = std::chrono::steady_clock::now();
    threads.for_each(threads.width(), [&](int64_t part, int) { done += work(part); });
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(done) / time.count());
  }
  return best;
}

}  // namespace

MachineLimits measure_limits(const Cores& cores) {
  constexpr int64_t kRounds = 4'000'000;
  constexpr int64_t kFloats = int64_t{96} << 20;
  constexpr int64_t kStreams = 4;  // One alone does not keep the memory busy.
  const Buffer buffer = Buffer::long_lived(kFloats * sizeof(float));
  auto* const values = reinterpret_cast<float*>(buffer.data());
  std::fill_n(values, kFloats, 1.0F);
  const auto read = [&](int64_t part) {
    constexpr int64_t kStep = 256;
    const Range range = part_of(kFloats, cores.threads.width(), part, kStreams * kStep);
    const int64_t length = range.size() / kStreams;
    float sums[kStep];
    for (int64_t i = 0; i < length; i += kStep) {
      cores.simd.reduce_columns(Reduction::kSum, {values + range.begin + i, length}, kStreams, kStep, 1, sums);
    }
    return range.size() * int64_t{sizeof(float)};
  };
  return {.flops = best_rate(cores.threads, [&](int64_t) { return cores.simd.multiply_and_add(kRounds); }),
          .memory_bytes = best_rate(cores.threads, read)};
}

}  // namespace ferrule::cpu
