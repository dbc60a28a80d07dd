// The only code that needs nvcc: the grids on which the kernels of cuda/kernels run.
#include <algorithm>
#include <cub/block/block_reduce.cuh>

#include "cuda/plugin/launch.h"

namespace ferrule::cuda {
namespace {

constexpr int kElementLanes = 256;
// Each block goes on to further work, so a grid stays within its limit at any size.
constexpr int64_t kMostBlocks = int64_t{1} << 20;

// Left to itself, ptxas spills a few registers to fit one more block on a multiprocessor.
constexpr int least_blocks(int lanes) { return std::max(512 / lanes, 1); }

template <int kLanes>
struct Block {
  template <class Body>
  __device__ void for_each(int64_t count, Body body) const {
    for (int64_t i = threadIdx.x; i < count; i += kLanes) body(i);
    __syncthreads();
  }

  template <class T, class Value, class Combine>
  __device__ T reduce(int64_t count, T identity, Value value, Combine combine) const {
    using Reducer = cub::BlockReduce<T, kLanes>;
    __shared__ typename Reducer::TempStorage storage;
    __shared__ T shared_total;
    T own = identity;
    for (int64_t i = threadIdx.x; i < count; i += kLanes) own = combine(own, value(i));
    // Only the first thread gets the total from CUB.
    const T total = Reducer(storage).Reduce(own, combine);
    if (threadIdx.x == 0) shared_total = total;
    __syncthreads();
    const T result = shared_total;
    __syncthreads();  // The next call uses both again.
    return result;
  }

  __device__ std::byte* scratch() const {
    extern __shared__ Quad quads[];
    return reinterpret_cast<std::byte*>(quads);
  }
};

// As grid constants, the arguments are indexed where they lie, without a copy for each thread.
template <class Kernel>
__global__ void __launch_bounds__(kElementLanes, least_blocks(kElementLanes))
    run_elements(const __grid_constant__ Kernel kernel) {
  const int64_t step = int64_t{gridDim.x} * kElementLanes;
  for (int64_t i = int64_t{blockIdx.x} * kElementLanes + threadIdx.x; i < kernel.count(); i += step) kernel(i);
}

template <class Kernel, int kLanes>
__global__ void __launch_bounds__(kLanes, least_blocks(kLanes)) run_rows(const __grid_constant__ Kernel kernel) {
  for (int64_t row = blockIdx.x; row < kernel.rows(); row += gridDim.x) kernel(row, Block<kLanes>());
}

template <class Kernel>
cudaError_t start(void (*grid)(Kernel), Kernel& kernel, int64_t blocks, int lanes, size_t shared_bytes,
                  cudaStream_t stream) {
  static_assert(sizeof(Kernel) <= 4096, "the most that a kernel's arguments may take");
  void* arguments[] = {&kernel};
  return cudaLaunchKernel(grid, dim3(static_cast<unsigned>(std::min(blocks, kMostBlocks))), dim3(lanes), arguments,
                          shared_bytes, stream);
}

template <class Kernel>
cudaError_t launch_as(Kernel kernel, int* fault, cudaStream_t stream) {
  if constexpr (MayFault<Kernel>) kernel.fault.flag = fault;
  if constexpr (WorksOnRows<Kernel>) {
    const auto start_rows = [&](void (*grid)(Kernel)) {
      return start(grid, kernel, kernel.rows(), lanes_of(kernel), scratch_bytes_of(kernel), stream);
    };
    if constexpr (HasFixedLanes<Kernel>) {
      return start_rows(run_rows<Kernel, Kernel::kLanes>);
    } else {
      return start_rows(lanes_of(kernel) == kFewLanes ? run_rows<Kernel, kFewLanes> : run_rows<Kernel, kManyLanes>);
    }
  } else {
    return start(run_elements<Kernel>, kernel, (kernel.count() + kElementLanes - 1) / kElementLanes, kElementLanes, 0,
                 stream);
  }
}

}  // namespace

cudaError_t launch_kernel(const KernelLaunch& kernel, int* fault, cudaStream_t stream) {
  return std::visit([&](const auto& each) { return launch_as(each, fault, stream); }, kernel);
}

}  // namespace ferrule::cuda
