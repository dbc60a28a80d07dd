// Reductions, softmax and the normalizations.
#include <map>

#include "core/data_type.h"
#include "cuda/lowering.h"
#include "ops/reduce.h"

namespace ferrule::cuda {
namespace {

using Flags = SmallVector<bool>;

Flags axes_between(size_t rank, size_t first, size_t last) {
  Flags flags(rank);
  std::fill(flags.begin() + first, flags.begin() + last, true);
  return flags;
}

template <class Typed>
Flags named_axis(const Binder& binder) {
  const size_t rank = binder.input(0).rank();
  const size_t axis = normalize_axis(binder.attributes().as<Typed>().axis, rank);
  return axes_between(rank, axis, axis + 1);
}

// Emits a kernel that makes one element of each line of `x`.
template <class Launch>
View emit_per_line(Binder& binder, Emitter<Launch>& kernel, const View& x, std::span<const bool> is_along,
                   DataType type) {
  Shape shape = x.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = is_along[axis] ? 1 : shape[axis];
  View result = binder.allocate(type, shape, order_like(x, shape));
  kernel.reads(kernel->x, x);
  kernel.writes(kernel->result, result);
  kernel->walk = kernel.walk_lines(x.shape, is_along);
  kernel.emit(binder, "reduce");
  return result;
}

template <class T>
View emit_reduction_as(Binder& binder, const View& x, std::span<const bool> is_reduced, Reduction reduction,
                       DataType type) {
  Emitter<Reduce<T>> kernel;
  kernel->reduction = reduction;
  return emit_per_line(binder, kernel, x, is_reduced, type);
}

// Normalizes over the axes from `first` on. The scale and the bias broadcast to `x`.
View emit_normalization(Binder& binder, const View& x, size_t first, const View& scale, const View& bias,
                        bool is_centered) {
  View result = binder.allocate(binder.output().type, x.shape, order_like(x, x.shape));
  Emitter<Normalize> kernel;
  kernel->is_centered = is_centered;
  kernel->epsilon = binder.attributes().as<NormalizationAttributes>().epsilon;
  kernel.reads(kernel->x, x);
  kernel.reads(kernel->scale, scale.broadcast(x.shape));
  if (bias.exists()) kernel.reads(kernel->bias, bias.broadcast(x.shape));
  kernel.writes(kernel->result, result);
  kernel->walk = kernel.walk_lines(x.shape, axes_between(x.rank(), first, x.rank()));
  kernel.emit(binder, "normalize");
  return result;
}

// Whether the node makes one output, and has only floats.
bool is_plain(const Node& node) {
  const auto is_float32 = [](const Edge* edge) { return edge == nullptr || edge->info.type == DataType::kFloat32; };
  return node.output() && is_float32(node.output()) && std::ranges::all_of(node.inputs(), is_float32) &&
         std::ranges::count(node.outputs(), nullptr) + 1 == std::ssize(node.outputs());
}

}  // namespace

View emit_reduction(Binder& binder, const View& x, std::span<const bool> is_reduced, Reduction reduction,
                    DataType type) {
  return (is_float(x.type) ? emit_reduction_as<float> : emit_reduction_as<int64_t>)(binder, x, is_reduced, reduction,
                                                                                    type);
}

std::unique_ptr<Kernel> lower_reduction(const Lowering& lowering) {
  using enum Reduction;
  static const auto& kReductions = *new std::map<std::string_view, Reduction>{{"GlobalAveragePool", kMean},
                                                                              {"GlobalMaxPool", kMax},
                                                                              {"ReduceL1", kL1},
                                                                              {"ReduceL2", kL2},
                                                                              {"ReduceLogSum", kLogSum},
                                                                              {"ReduceLogSumExp", kLogSumExp},
                                                                              {"ReduceMax", kMax},
                                                                              {"ReduceMean", kMean},
                                                                              {"ReduceMin", kMin},
                                                                              {"ReduceProd", kProduct},
                                                                              {"ReduceSum", kSum},
                                                                              {"ReduceSumSquare", kSumOfSquares}};
  const Node& node = lowering.group.first();
  const auto found = kReductions.find(node.op_type);
  if (found == kReductions.end()) return nullptr;
  const Reduction reduction = found->second;
  const DataType type = node.input(0)->info.type;
  const bool takes_integers = reduction == kSum || reduction == kMax || reduction == kMin;
  if (type != DataType::kFloat32 && !(takes_integers && is_computable(type) && !is_float(type))) return nullptr;
  return make_kernel([reduction, is_pool = node.op_type.starts_with("Global")](Binder& binder) {
    const View& x = binder.input(0);
    if (x.size() == 0) return false;
    const Flags is_reduced =
        is_pool ? axes_between(x.rank(), 2, x.rank()) : reduced_axes(binder.attributes(), x.rank(), binder.value(1));
    binder.set_output(0, binder.reshaped(emit_reduction(binder, x, is_reduced, reduction, binder.output().type),
                                         binder.output().shape));
    return true;
  });
}

std::unique_ptr<Kernel> lower_arg_extreme(const Lowering& lowering) {
  return make_kernel([sign = lowering.group.first().is("ArgMax") ? 1.0F : -1.0F](Binder& binder) {
    if (binder.input(0).size() == 0) return false;
    Emitter<ArgExtreme> kernel;
    kernel->sign = sign;
    kernel->prefers_last = binder.attributes().as<ArgExtremeAttributes>().prefers_last;
    const View result =
        emit_per_line(binder, kernel, binder.input(0), named_axis<ArgExtremeAttributes>(binder), DataType::kInt64);
    binder.set_output(0, binder.reshaped(result, binder.output().shape));
    return true;
  });
}

std::unique_ptr<Kernel> lower_softmax(const Lowering& lowering) {
  return make_kernel([takes_log = lowering.group.first().is("LogSoftmax")](Binder& binder) {
    const View& x = binder.input(0);
    Emitter<Softmax> kernel;
    kernel->takes_log = takes_log;
    kernel.reads(kernel->x, x);
    kernel.writes(kernel->result, binder.allocate_output(0, order_like(x, x.shape)));
    kernel->walk = kernel.walk_lines(x.shape, named_axis<SoftmaxAttributes>(binder));
    kernel.emit(binder, "softmax");
    return true;
  });
}

std::unique_ptr<Kernel> lower_layer_normalization(const Lowering& lowering) {
  if (!is_plain(lowering.group.first())) return nullptr;
  return make_kernel([is_centered = lowering.group.first().is("LayerNormalization")](Binder& binder) {
    const View& x = binder.input(0);
    const size_t axis = normalize_axis(binder.attributes().as<LayerNormalizationAttributes>().axis, x.rank());
    binder.set_output(0, emit_normalization(binder, x, axis, binder.input(1), binder.input(2), is_centered));
    return true;
  });
}

std::unique_ptr<Kernel> lower_group_normalization(const Lowering& lowering) {
  if (!is_plain(lowering.group.first())) return nullptr;
  return make_kernel([](Binder& binder) {
    const View& x = binder.input(0);
    const int64_t groups = binder.operation().is("InstanceNormalization")
                               ? x.shape[1]
                               : binder.attributes().as<GroupNormalizationAttributes>().groups;
    const View grouped =
        binder.reshaped(x, {x.shape[0], groups, x.shape[1] / groups, size_between(x.shape, 2, x.rank())});
    const auto per_channel = [&](const View& view) { return binder.reshaped(view, {groups, view.size() / groups, 1}); };
    const View result =
        emit_normalization(binder, grouped, 2, per_channel(binder.input(1)), per_channel(binder.input(2)),
                           /*is_centered=*/true);
    binder.set_output(0, binder.reshaped(result, x.shape));
    return true;
  });
}

std::unique_ptr<Kernel> lower_batch_normalization(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  if (!is_plain(node) || node.attributes.as<BatchNormalizationAttributes>().is_training ||
      node.input(0)->info.rank() < 2)
    return nullptr;
  PointwiseProgram program;
  const int centered = program.apply(Opcode::kSub, {program.operand(0), program.operand(3)});
  const int epsilon = program.constant(node.attributes.as<NormalizationAttributes>().epsilon);
  const int deviation = program.apply(Opcode::kSqrt, {program.apply(Opcode::kAdd, {program.operand(4), epsilon})});
  const int gain = program.apply(Opcode::kDiv, {program.operand(1), deviation});
  program.apply(Opcode::kAdd, {program.apply(Opcode::kMul, {centered, gain}), program.operand(2)});
  return make_kernel([program](Binder& binder) {
    std::vector<View> operands{binder.input(0)};
    Shape per_channel(operands[0].rank() - 1, 1);
    per_channel[0] = operands[0].shape[1];
    for (size_t i = 1; i < binder.num_inputs(); ++i) operands.push_back(binder.reshaped(binder.input(i), per_channel));
    binder.set_output(0, emit_pointwise(binder, program, operands, binder.output().shape, binder.output().type));
    return true;
  });
}

}  // namespace ferrule::cuda
