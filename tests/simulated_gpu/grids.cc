// Runs a kernel's own code over its whole grid.
#include <vector>

#include "core/check.h"
#include "simulated_gpu/simulated_gpu.h"

namespace ferrule::cuda {
namespace {

// Its lanes take their turns from the last to the first, so that a kernel that counts on their order goes wrong.
class HostBlock {
 public:
  HostBlock(int lanes, int64_t scratch_bytes) : lanes_(lanes), scratch_(scratch_bytes) {}

  void forget() { std::ranges::fill(scratch_, std::byte{0xFF}); }  // As floats, NaN.

  template <class Body>
  void for_each(int64_t count, Body body) const {
    for (int64_t i = count; i-- > 0;) body(i);
  }

  template <class T, class Value, class Combine>
  T reduce(int64_t count, T identity, Value value, Combine combine) const {
    std::vector<T> own(lanes_, identity);
    for (int64_t i = 0; i < count; ++i) own[i % lanes_] = combine(own[i % lanes_], value(i));
    for (int half = lanes_ / 2; half > 0; half /= 2) {
      for (int lane = 0; lane < half; ++lane) own[lane] = combine(own[lane], own[lane + half]);
    }
    return own[0];
  }

  std::byte* scratch() const { return scratch_.data(); }

 private:
  int lanes_;
  mutable std::vector<std::byte> scratch_;
};

template <class Kernel>
void run(Kernel kernel, [[maybe_unused]] int* fault) {  // NOLINT(readability-non-const-parameter)
  if constexpr (MayFault<Kernel>) kernel.fault.flag = fault;
  if constexpr (WorksOnRows<Kernel>) {
    check(kernel.rows() > 0 && scratch_bytes_of(kernel) <= kMostScratchBytes,
          "a grid is empty, or has too much shared memory");
    HostBlock block(lanes_of(kernel), scratch_bytes_of(kernel));
    for (int64_t row = kernel.rows(); row-- > 0;) {
      block.forget();
      kernel(row, block);
    }
  } else {
    check(kernel.count() > 0, "a grid is empty");
    for (int64_t index = kernel.count(); index-- > 0;) kernel(index);
  }
}

}  // namespace

void run_grid(const KernelLaunch& kernel, int* fault) {
  std::visit([&](const auto& each) { run(each, fault); }, kernel);
}

}  // namespace ferrule::cuda
