// GatherElements on views as they lie. Its indices are mostly broadcast, and would be the largest thing to copy.
#include "core/data_type.h"
#include "cpu/common/matrix_walk.h"
#include "cpu/lowering.h"
#include "ops/kernel_tools.h"

namespace ferrule::cpu {
namespace {

enum Operand : uint8_t { kResult, kIndices, kData };

template <class T>
void gather_matrix(const MatrixWalk& walk, int64_t rows, int64_t cols, const T* data, int64_t size, int64_t stride,
                   const int64_t* indices, T* result) {
  const int64_t step = walk.col_step(kData);
  const int64_t index_step = walk.col_step(kIndices);
  for (; rows > 0; --rows) {
    if (step == 0 && stride == 1 && index_step == 1) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < cols; ++i) result[i] = data[normalize_index(indices[i], size)];
    } else {
      for (int64_t i = 0; i < cols; ++i)
        result[i] = data[i * step + normalize_index(indices[i * index_step], size) * stride];
    }
    result += walk.row_stride(kResult);
    indices += walk.row_stride(kIndices);
    data += walk.row_stride(kData);
  }
}

}  // namespace

std::unique_ptr<Kernel> lower_gather_elements(const Lowering& /*lowering*/) {
  return make_kernel([](Binder& binder) {
    const View& data = binder.input(0);
    const View& indices = binder.input(1);
    if (indices.type != DataType::kInt64) return false;
    const size_t axis = normalize_axis(binder.attributes().as<GatherAttributes>().axis, data.rank());
    const View result = binder.allocate_output();
    std::vector<Strides> strides{result.strides, indices.strides, data.strides};
    const int64_t stride = std::exchange(strides[kData][axis], 0);
    Shape shape = result.shape;
    merge_axes(shape, strides);
    binder.emit({.kernel = "gather elements", .reads = {data, indices}, .writes = {result}},
                [stride, walk = MatrixWalk(shape, strides), size = data.shape[axis], bytes = element_size(data.type),
                 from = data.address, at = indices.address, to = result.address](const Frame& frame) {
                  dispatch_by_size(bytes, [&]<class T> {
                    walk.for_each(
                        frame.environment.threads, [&](std::span<const int64_t> offsets, int64_t rows, int64_t cols) {
                          gather_matrix(walk, rows, cols, frame.at<T>(from) + offsets[kData], size, stride,
                                        frame.at<int64_t>(at) + offsets[kIndices], frame.at<T>(to) + offsets[kResult]);
                        });
                  });
                });
    return true;
  });
}

}  // namespace ferrule::cpu
