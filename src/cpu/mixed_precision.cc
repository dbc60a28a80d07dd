// Mixed precision for activations. A float kernel runs on a piece of a large tensor at a time: the inputs of the piece
// are widened, and its result is narrowed. Where a tensor makes only one piece that would save nothing, so it stays
// float.
#include <algorithm>

#include "cpu/lowering.h"
#include "ops/fused/fused.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kLeastPieceBytes = 1 << 20;
constexpr int64_t kMostPieces = 16;

/// What a kernel computes apart: the items of the first axis, or every row.
enum class Independent : uint8_t { kNothing, kItems, kRows };

Independent independence_of(const Node& part, bool has_packed_weights) {
  const OpDef& def = *part.def;
  if (def.has(kContracts) && !has_packed_weights) return Independent::kNothing;
  if (def.has(kPerItem)) return Independent::kItems;
  bool is_by_rows = is_pointwise(part);
  if (part.is("MatMul") || part.is("Gemm"))
    is_by_rows = part.input(1)->info.rank() == 2 && !part.attributes.as<GemmAttributes>().transposes_a;
  if (def.has(kRowWise)) {
    const int64_t axis = part.attributes.as<SoftmaxAttributes>().axis;
    is_by_rows = axis == -1 || part.input(0)->info.rank() == axis + 1;
  }
  return is_by_rows ? Independent::kRows : Independent::kNothing;
}

Independent independence_of(const Node& node, const Kernel& kernel) {
  if (is_fused(node, kFusedAttention))
    return node.output()->info.rank() > 2 ? Independent::kItems : Independent::kNothing;
  const NodeGroup group(node);
  Independent result = Independent::kRows;
  for (const Node* part : group.nodes())
    result = std::min(result, independence_of(*part, kernel.has_packed(group.position(part->input(1)))));
  return result;
}

class Fp16Activations final : public Kernel {
 public:
  Fp16Activations(const Node& node, std::unique_ptr<Kernel> inner, Independent independent)
      : node_(node),
        inner_(std::move(inner)),
        independent_(independent),
        is_pointwise_(
            std::ranges::all_of(NodeGroup(node).nodes(), [](const Node* part) { return is_pointwise(*part); })) {}

  bool has_packed(size_t input) const override { return inner_->has_packed(input); }
  bool takes_fp16() const override { return true; }
  std::optional<LayoutCosts> layout_costs(const NodeShapes& shapes) const override {
    return inner_->layout_costs(shapes);
  }

  bool bind(Binder& binder) const override {
    const Shape shape = binder.output().shape;
    bool reads_fp16 = false;
    int64_t largest = binder.output().byte_size();
    int64_t piece_bytes = kLeastPieceBytes;
    for (size_t i = 0; i < binder.num_inputs(); ++i) {
      const View& input = binder.input(i);
      if (input.type == DataType::kFloat16) {
        reads_fp16 = true;
        largest = std::max(largest, 2 * input.byte_size());
      }
      // Each piece reads all the weights again.
      if (has_packed(i)) piece_bytes = std::max(piece_bytes, input.byte_size() / 4);
    }
    // Masks are made elementwise, of numbers that float16 does not hold.
    const bool narrows = binder.output().byte_size() >= kLeastPieceBytes && !node_.output()->is_graph_output() &&
                         (reads_fp16 || !is_pointwise_);
    const int64_t wanted = std::min(largest / piece_bytes, kMostPieces);
    const size_t axis =
        independent_ == Independent::kRows && shape.size() == 3 && shape[0] < std::min(wanted, shape[1]) ? 1 : 0;
    const int64_t pieces = shape.size() < 2 ? 1 : std::min(wanted, shape[axis]);
    if (!reads_fp16 && (pieces < 2 || !narrows)) return inner_->bind(binder);
    if (pieces >= 2) return bind_pieces(binder, axis, pieces, narrows ? DataType::kFloat16 : DataType::kFloat32);
    const std::optional<View> whole = bind_piece(binder, 0, std::nullopt);
    if (whole) binder.set_output(0, *whole);
    return whole.has_value();
  }

 private:
  bool bind_pieces(Binder& binder, size_t axis, int64_t pieces, DataType type) const {
    const Shape shape = binder.output().shape;
    View result;
    for (int64_t index = 0; index < pieces; ++index) {
      const Range range = part_of(shape[axis], pieces, index);
      const std::optional<View> piece = bind_piece(binder, axis, range);
      if (!piece) return false;
      if (index == 0) result = binder.allocate(type, shape, order_like(*piece, shape));
      binder.copy(*piece, result.sliced(axis, range.begin, range.size()));
    }
    for (size_t i = 0; i < binder.num_inputs(); ++i) binder.offer_to_replace_in_pieces(i, result);
    binder.set_output(0, result);
    return true;
  }

  std::optional<View> bind_piece(Binder& binder, size_t axis, std::optional<Range> range) const {
    View output = binder.output();
    std::vector<Binder::Input> inputs(binder.num_inputs());
    for (size_t i = 0; i < inputs.size(); ++i) {
      View view = binder.input(i);
      const int64_t own_axis = static_cast<int64_t>(axis) + std::ssize(view.shape) - std::ssize(output.shape);
      if (range && !has_packed(i) && own_axis >= 0 && view.shape[own_axis] > 1)
        view = view.sliced(own_axis, range->begin, range->size());
      inputs[i].view = view.type == DataType::kFloat16 ? binder.converted(view, DataType::kFloat32) : view;
    }
    if (range) output.shape[axis] = range->size();
    output = {.type = output.type, .shape = output.shape, .strides = row_major_strides(output.shape)};
    Binder piece = binder.nested(inputs, {&output, 1});
    return inner_->bind(piece) ? std::optional(output) : std::nullopt;
  }

  const Node& node_;
  std::unique_ptr<Kernel> inner_;
  Independent independent_;
  bool is_pointwise_;
};

}  // namespace

std::unique_ptr<Kernel> with_fp16_activations(const Node& node, std::unique_ptr<Kernel> kernel) {
  const auto is_fp16 = [](const Edge* edge) { return edge && edge->info.type == DataType::kFloat16; };
  if (!node.output() || std::ranges::count(node.outputs(), nullptr) + 1 != std::ssize(node.outputs()) ||
      std::ranges::any_of(node.inputs(), is_fp16)) {
    return kernel;
  }
  const Independent independent = independence_of(node, *kernel);
  return independent == Independent::kNothing ? std::move(kernel)
                                              : std::make_unique<Fp16Activations>(node, std::move(kernel), independent);
}

}  // namespace ferrule::cpu
