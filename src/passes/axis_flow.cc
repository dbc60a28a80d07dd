#include "passes/axis_flow.h"

#include <algorithm>

#include "core/convert.h"
#include "core/strided.h"
#include "ops/contrib/block_quantized.h"
#include "ops/fused/for_each_sequence.h"
#include "ops/fused/grouped_block_quantized.h"
#include "ops/fused/paged_attention.h"
#include "ops/fused/sdpa.h"
#include "ops/grouped_matmul.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "passes/queries.h"

namespace ferrule {
namespace {

// Besides the number of an input's axis, the functions below may give these.
constexpr int64_t kNoSuchAxis = -1;
constexpr int64_t kUntraceable = -2;

class AxisTracer {
 public:
  AxisTracer(const Probe& probe, const Node& node, size_t input, const Shape& result, int64_t axis)
      : probe_(probe),
        node_(node),
        input_(input),
        shape_(*probe.shape(node.input(input))),
        rank_(std::ssize(result)),
        axis_(axis) {}

  int64_t source_axis() const {
    const OpDef& def = *node_.def;
    if (def.shape_inputs.contains(input_)) return kNoSuchAxis;
    if (def.is_elementwise() || node_.is("Expand")) return broadcast();
    if (def.has(kRowWise)) return axis_ < attribute_axis<SoftmaxAttributes>() ? broadcast() : kUntraceable;
    if (def.has(kReduces)) return through_reduction();
    if (node_.is("QuantizeLinear") || node_.is("DequantizeLinear")) return through_quantization();
    if (node_.is("MatMul") || node_.is("MatMulInteger")) return through_matmul();
    if (node_.is("Gemm")) return through_gemm();
    if (is_block_quantized_gemm(node_)) return is_last() ? kUntraceable : input_ == 0 ? axis_ : kNoSuchAxis;
    if (node_.is("Concat")) return unless_along(attribute_axis<ConcatAttributes>());
    if (node_.is("GatherElements")) return input_ == 1 ? axis_ : unless_along(attribute_axis<GatherAttributes>());
    if (node_.is("ScatterElements")) return unless_along(attribute_axis<ScatterElementsAttributes>());
    if (node_.is("Gather")) return through_gather(attribute_axis<GatherAttributes>());
    if (is_block_quantized_gather(node_)) return through_gather(attribute_axis<BlockQuantizedGatherAttributes>());
    if (node_.is("RotaryEmbedding")) return through_rotation();
    if (node_.is("GroupedMatMul") || is_grouped_block_quantized_gemm(node_))
      return axis_ > 0 ? kUntraceable : input_ == kGroupRows || input_ == kGroupIndices ? 0 : kNoSuchAxis;
    // Each token has its own sequence in the node's PagedBatch.
    if (is_paged_attention(node_))
      return axis_ != 2 ? kUntraceable : input_ <= PagedAttentionInputs::kValues ? axis_ : kNoSuchAxis;
    if (is_for_each_sequence(node_))
      return input_ == 0 ? kNoSuchAxis : ForEachSequenceAttributes::of(node_.attributes).input_axes[input_ - 1];
    if (def.has(kPerItem) || def.has(kPerSample)) return through_samples();
    if (is_sdpa(node_)) return through_attention();
    if (node_.is("RNN") || node_.is("GRU") || node_.is("LSTM")) return through_recurrence();
    if (node_.is("GridSample")) return axis_ == 0 ? 0 : kUntraceable;
    if (node_.is("CumSum") || node_.is("CumProd")) return through_scan();
    if (node_.is("Pad")) return through_pad();
    if (node_.is("Resize")) return through_resize();
    if (input_ > 0) return kUntraceable;
    if (node_.is("Tile")) return axis_;  // An axis that is repeated has another size.
    if (node_.is("ArgMax") || node_.is("ArgMin")) return through_arg_extreme();
    if (node_.is("TopK")) return unless_along(attribute_axis<TopKAttributes>());
    if (node_.is("Split")) return unless_along(attribute_axis<SplitAttributes>());
    if (node_.is("Slice")) return through_slice();
    if (node_.is("Transpose")) return through_transpose();
    return kUntraceable;
  }

 private:
  template <class Typed>
  int64_t attribute_axis() const {
    return normalize_axis(node_.attributes.as<Typed>().axis, probe_.shape(node_.input(0))->size());
  }
  bool is_last() const { return axis_ == rank_ - 1; }
  int64_t unless_along(int64_t mixed_axis) const { return axis_ == mixed_axis ? kUntraceable : axis_; }
  int64_t single_value() const { return element_count(shape_) == 1 ? kNoSuchAxis : kUntraceable; }

  int64_t broadcast() const {
    const int64_t axis = axis_ - rank_ + std::ssize(shape_);
    return axis < 0 || shape_[axis] == 1 ? kNoSuchAxis : axis;
  }

  const Tensor* known_input(size_t index) const {
    const Constant* const constant = probe_.value(node_.input(index));
    return constant ? constant->resident() : nullptr;
  }

  int64_t through_samples() const {
    // MaxPool's indices count through the whole batch.
    const bool has_indices = node_.is("MaxPool") && node_.output(1) && node_.output(1)->is_used();
    if (axis_ > 0 || has_indices || probe_.shape(node_.input(0))->size() < 2) return kUntraceable;
    return input_ == 0 ? 0 : kNoSuchAxis;
  }

  int64_t through_quantization() const {
    if (input_ == 0) return axis_;
    const bool is_by_channel = shape_.size() == 1 && rank_ > 1 && element_count(shape_) > 1;
    return is_by_channel && axis_ != attribute_axis<DequantizeAttributes>() ? kNoSuchAxis : single_value();
  }

  int64_t through_attention() const {
    if (input_ == SdpaEdges::kQueries) return unless_along(rank_ - 1);
    if (axis_ > 0) return kUntraceable;
    if (input_ == SdpaEdges::kSinks) return kNoSuchAxis;
    if (input_ >= SdpaEdges::kKeyCounts) return element_count(shape_) == 1 ? kNoSuchAxis : 0;
    return broadcast();
  }

  int64_t through_recurrence() const {
    using enum RecurrentSettings::Cell;
    const RecurrentSettings settings(node_.attributes, node_.is("RNN") ? kRnn : node_.is("GRU") ? kGru : kLstm);
    if (axis_ != (settings.batch_first ? 0 : rank_ - 2)) return kUntraceable;
    if (input_ == RecurrentInput::kLengths) return 0;
    if (input_ != RecurrentInput::kSequence && input_ != RecurrentInput::kInitialState &&
        input_ != RecurrentInput::kInitialCell)
      return kNoSuchAxis;
    return settings.batch_first ? 0 : 1;
  }

  int64_t through_scan() const {
    if (!known_input(1)) return kUntraceable;
    return input_ > 0 ? kNoSuchAxis : unless_along(normalize_axis(to_int(*known_input(1)), rank_));
  }

  int64_t through_pad() const {
    if (input_ > 0) return kNoSuchAxis;
    if (!known_input(1) || (node_.input(3) && !known_input(3))) return kUntraceable;
    const Shape pads = to_ints(*known_input(1));
    const Axes axes = node_.input(3) ? to_ints(*known_input(3)) : natural_order(rank_);
    for (size_t i = 0; i < axes.size(); ++i) {
      if (normalize_axis(axes[i], rank_) == axis_ && (pads[i] != 0 || pads[i + axes.size()] != 0)) return kUntraceable;
    }
    return axis_;
  }

  int64_t through_resize() const {
    if (input_ > 0) return kNoSuchAxis;
    if (std::ranges::any_of(Axes{1, 2, 3}, [&](int64_t i) { return node_.input(i) && !known_input(i); }))
      return kUntraceable;
    const ResizeGeometry geometry(node_.attributes, shape_, known_input(1), known_input(2), known_input(3));
    return geometry.is_unchanged(axis_) ? axis_ : kUntraceable;
  }

  int64_t through_arg_extreme() const {
    const int64_t searched = attribute_axis<ArgExtremeAttributes>();
    return rank_ == std::ssize(shape_) ? unless_along(searched) : axis_ + (axis_ >= searched ? 1 : 0);
  }

  int64_t through_reduction() const {
    const Tensor* const axes = node_.input(1) ? node_.input(1)->value() : nullptr;
    if (node_.input(1) && !axes) return kUntraceable;
    const SmallVector<bool> reduced = reduced_axes(node_.attributes, shape_.size(), axes);
    if (rank_ == std::ssize(shape_)) return reduced[axis_] ? kUntraceable : axis_;
    int64_t axis = axis_;
    for (int64_t earlier = 0; earlier <= axis; ++earlier) axis += reduced[earlier] ? 1 : 0;
    return axis;
  }

  int64_t through_matmul() const {
    if (probe_.shape(node_.input(0))->size() < 2 || probe_.shape(node_.input(1))->size() < 2) return kUntraceable;
    if (input_ >= 2) return input_ == 3 && shape_.size() == 1 && !is_last() ? kNoSuchAxis : single_value();
    const int64_t other_operands_axis = input_ == 0 ? rank_ - 1 : rank_ - 2;
    return axis_ == other_operands_axis ? kNoSuchAxis : broadcast();
  }

  int64_t through_gemm() const {
    if (is_last() || rank_ != 2 || node_.attributes.as<GemmAttributes>().transposes_a) return kUntraceable;
    return input_ == 1 ? kNoSuchAxis : broadcast();
  }

  int64_t through_slice() const {
    const Tensor* const axes = node_.input(3) ? node_.input(3)->value() : nullptr;
    const auto is_traced = [&](int64_t axis) { return normalize_axis(axis, rank_) == axis_; };
    return axes && std::ranges::none_of(to_ints(*axes), is_traced) ? axis_ : kUntraceable;
  }

  int64_t through_gather(int64_t gathered) const {
    const int64_t index_rank = std::ssize(*probe_.shape(node_.input(1)));
    if (axis_ >= gathered && axis_ < gathered + index_rank) return input_ == 1 ? axis_ - gathered : kNoSuchAxis;
    if (input_ > 0) return input_ == 1 ? kNoSuchAxis : kUntraceable;
    return axis_ < gathered ? axis_ : axis_ - index_rank + 1;
  }

  // The tables, or else the positions, are by batch and by token.
  int64_t through_rotation() const {
    if (is_last()) return kUntraceable;
    if (input_ == 0) return axis_;
    if (node_.input(3) && input_ < 3) return kNoSuchAxis;
    return axis_ == rank_ - 2 ? 1 : axis_ == 0 && shape_[0] > 1 ? 0 : kNoSuchAxis;
  }

  int64_t through_transpose() const {
    const std::span<const int64_t> order = node_.attributes.as<TransposeAttributes>().order;
    return order.empty() ? rank_ - 1 - axis_ : normalize_axis(order[axis_], rank_);
  }

  const Probe& probe_;
  const Node& node_;
  size_t input_;
  const Shape& shape_;
  int64_t rank_;  // Of the result, as is the axis.
  int64_t axis_;
};

}  // namespace

FlatAxis FlatAxis::of(const Shape& shape, size_t axis) {
  return of(size_between(shape, axis + 1, shape.size()), shape[axis]);
}

AxisSource trace_axis(const Probe& probe, const Node& node, const Edge* output, FlatAxis axis, size_t input) {
  using enum AxisSource::Kind;
  const auto has_shape = [&](const Edge* edge) { return !edge || probe.shape(edge); };
  if (!node.input(input)) return {kShared};
  if (!has_shape(output) || !std::ranges::all_of(node.inputs(), has_shape)) return {};
  if (element_count(*probe.shape(output)) == 0 || element_count(*probe.shape(node.input(input))) == 0) return {};
  if (axis.size == 1) return {kOwnPart, axis};
  if (only_reshapes(node)) return input == 0 ? AxisSource{kOwnPart, axis} : AxisSource{kShared};
  const Shape& result = *probe.shape(output);
  const Shape& source = *probe.shape(node.input(input));
  for (int64_t holder = 0; holder < std::ssize(result); ++holder) {
    const FlatAxis whole = FlatAxis::of(result, holder);
    if (whole.size < axis.size || axis.stride % whole.stride != 0) continue;
    const int64_t inner = axis.stride / whole.stride;
    if (whole.size % (inner * axis.size) != 0) continue;
    const int64_t found = AxisTracer(probe, node, input, result, holder).source_axis();
    if (found == kNoSuchAxis) return {kShared};
    if (found == kUntraceable || source[found] != whole.size) return {};
    return {kOwnPart, {FlatAxis::of(source, found).stride * inner, axis.size}};
  }
  return {};
}

}  // namespace ferrule
