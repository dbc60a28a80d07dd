// An optimizer's step on one parameter, as a part of a compiled step of training.
#include <algorithm>
#include <bit>

#include "core/integer_math.h"
#include "core/optimizer_step.h"
#include "cpu/lowering.h"
#include "ops/fused/training_steps.h"
#include "ops/kernel_tools.h"

namespace ferrule::cpu {
namespace {

bool is_all_zero(const void* data, int64_t count) {
  if (data == nullptr) return true;
  uint32_t bits = 0;
#pragma omp simd reduction(| : bits)
  for (int64_t i = 0; i < count; ++i) bits |= std::bit_cast<uint32_t>(static_cast<const float*>(data)[i]);
  return bits == 0;
}

OptimizerStep from_element(OptimizerStep step, int64_t first) {
  for (void** array : {&step.parameter, &step.mean, &step.squares})
    *array = *array ? static_cast<float*>(*array) + first : nullptr;
  return step;
}

// Without a gradient or averages, a row can only shrink. Its averages are then not written, and so take no memory.
void update_unused_row(const SimdKernels& simd, OptimizerStep step, int64_t width) {
  if (step.decay == 0 && is_all_zero(step.mean, width) && is_all_zero(step.squares, width) &&
      (step.squares == nullptr || step.epsilon > 0)) {
    const auto factor = static_cast<float>(step.shrinking);
    if (factor != 1) simd.scale_rows({static_cast<float*>(step.parameter)}, 1, width, &factor);
  } else {
    simd.optimize(step, 0, width);
  }
}

// `order` has room for a pair for each index.
void update_rows(const Cores& cores, const OptimizerStep& step, int64_t rows, Rows values,
                 std::span<const int64_t> indices, std::pair<int64_t, int64_t>* order) {
  const int64_t width = step.count / rows;
  for (int64_t i = 0; i < std::ssize(indices); ++i) order[i] = {normalize_index(indices[i], rows), i};
  const std::span uses(order, indices.size());
  std::ranges::sort(uses);
  cores.threads.for_ranges(rows, grain_for(width), [&](int64_t begin, int64_t end, int worker) {
    float* const sums = cores.scratch(worker);
    std::fill_n(sums, width, 0.0F);
    auto use = std::ranges::lower_bound(uses, std::pair(begin, int64_t{0}));
    for (int64_t row = begin; row < end; ++row) {
      OptimizerStep of_row = from_element(step, row * width);
      of_row.gradient = sums;
      if (use == uses.end() || use->first != row) {
        update_unused_row(cores.simd, of_row, width);
        continue;
      }
      for (; use != uses.end() && use->first == row; ++use) {
        cores.simd.pointwise({.opcode = Opcode::kAdd,
                              .rows = 1,
                              .cols = width,
                              .arguments = {{sums}, {values.data + use->second * values.stride}},
                              .result = {sums}});
      }
      cores.simd.optimize(of_row, 0, width);
      std::fill_n(sums, width, 0.0F);
    }
  });
}

}  // namespace

std::unique_ptr<Kernel> lower_update(const Lowering& lowering) {
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    const View& parameter = binder.input(0);
    const View gradient = binder.contiguous(binder.input(1));
    const Address table{binder.input(2).address.buffer,
                        binder.attributes().as<UpdateAttributes>().step * int64_t{sizeof(OptimizerStep)}};
    const auto step_in = [table](const Frame& frame) { return *frame.at<const OptimizerStep>(table); };
    Work work{.kernel = "update", .reads = {parameter, gradient}, .writes = {binder.allocate_output()}};
    if (!binder.input(3).exists()) {
      binder.emit(work, [=, &simd](const Frame& frame) {
        OptimizerStep step = step_in(frame);
        step.gradient = frame.at<std::byte>(gradient.address);
        frame.environment.threads.for_each(ceil_div(step.count, kElementsPerTask), [&](int64_t task, int) {
          simd.optimize(step, task * kElementsPerTask, std::min((task + 1) * kElementsPerTask, step.count));
        });
      });
      return true;
    }
    const View indices = binder.contiguous(binder.input(3));
    const View order = binder.allocate(DataType::kInt64, {indices.size(), 2}, {0, 1});
    const int64_t width = parameter.size() / parameter.shape[0];
    work.reads.push_back(indices);
    work.writes.push_back(order);
    work.scratch_bytes = width * sizeof(float);
    binder.emit(work, [=, &simd, rows = parameter.shape[0]](const Frame& frame) {
      update_rows(cores_of(simd, frame), step_in(frame), rows, {frame.at(gradient.address), width},
                  {frame.at<const int64_t>(indices.address), static_cast<size_t>(indices.size())},
                  frame.at<std::pair<int64_t, int64_t>>(order.address));
    });
    return true;
  });
}

}  // namespace ferrule::cpu
