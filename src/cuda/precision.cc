#include "cuda/precision.h"

#include "backend/fused_views.h"
#include "cuda/kernels/array.h"
#include "ops/contrib/block_quantized.h"
#include "ops/fused/fused.h"
#include "ops/fused/sdpa.h"

namespace ferrule::cuda {
namespace {

constexpr DataType kFloat = DataType::kFloat32;
// Narrowing the other operand may take a pass of its own, which a GEMM with fewer weights does not repay.
constexpr int64_t kLeastNarrowedWeights = 4096;
// Bounds the search from a value to those that read it, and so keeps lowering linear.
constexpr int kMostReaders = 64;

bool is_convolution(const Node& node) { return node.is("Conv") || node.is("ConvTranspose"); }

bool is_gemm(const Node& node) {
  return is_convolution(node) || node.is("MatMul") || node.is("Gemm") || is_block_quantized_gemm(node);
}

// GEMMs that were merged into one have left their types on the parts of its result.
DataType declared_type_of(const Edge& edge) {
  if (edge.narrow_type != DataType::kUndefined || edge.consumers().empty()) return edge.narrow_type;
  const Node& reader = *edge.consumers().front();
  return reader.def->only_moves() && reader.output() ? reader.output()->narrow_type : DataType::kUndefined;
}

// Other threads are letting go of constants meanwhile, so this does not ask whether the edge is one.
bool has_weights(const Node& node, const NodeGroup& group) {
  const int position = group.position(group.first().input(1));
  if (position < 0 || node.input(position)->producer()) return false;
  const std::optional<Shape> shape = node.input(position)->info.static_shape();
  return shape && (is_convolution(group.first()) || element_count(*shape) >= kLeastNarrowedWeights);
}

class StorageSearch {
 public:
  explicit StorageSearch(const Settings& settings) : settings_(settings) {}

  DataType of(const Edge& edge) {
    if (edge.narrow_type != DataType::kUndefined) return edge.narrow_type;
    if (edge.is_graph_output()) return kFloat;
    std::optional<DataType> agreed;
    for (const Node* reader : edge.consumers()) {
      if (++readers_ > kMostReaders) return kFloat;
      if (!reader->def->has(kReadsOnlyShapes) && !agrees(agreed, wanted_by(*reader, edge))) return kFloat;
    }
    return agreed.value_or(kFloat);
  }

 private:
  static bool agrees(std::optional<DataType>& agreed, DataType type) {
    return std::exchange(agreed, type).value_or(type) == type;
  }

  DataType wanted_by(const Node& reader, const Edge& edge) {
    if (reader.is("Cast")) return is_16_bit_float(reader.output()->info.type) ? reader.output()->info.type : kFloat;
    if (reader.device != settings_.device) return kFloat;
    if (reader.def->only_moves()) {
      std::optional<DataType> agreed;
      for (const Edge* output : reader.outputs()) {
        if (output && output->is_used() && !agrees(agreed, of(*output))) return kFloat;
      }
      return agreed.value_or(kFloat);
    }
    const NodeGroup group(reader);
    const GemmPrecision precision(reader, settings_);
    if (is_sdpa(reader) || is_fused(reader, kFusedAttention))
      return precision.tensor_cores == TensorCores::kBFloat16 && is_multiplied(reader, group, edge)
                 ? DataType::kBFloat16
                 : kFloat;
    const Edge* const left = group.first().input(0);
    const bool is_only_left = group.position(left) >= 0 && reader.input(group.position(left)) == &edge &&
                              std::ranges::count(reader.inputs(), &edge) == 1 &&
                              (!fused_body(reader) || left->sole_consumer());
    return is_only_left ? precision.operands : kFloat;
  }

  static bool is_multiplied(const Node& attention, const NodeGroup& group, const Edge& edge) {
    std::array<int, 3> positions{SdpaEdges::kQueries, SdpaEdges::kKeys, SdpaEdges::kValues};
    if (fused_body(attention)) {
      const AttentionView view(group);
      positions = {view.queries, view.keys.position, view.values.position};
    }
    return std::ranges::any_of(positions, [&](int position) { return attention.input(position) == &edge; });
  }

  const Settings& settings_;
  int readers_ = 0;
};

class StoringKernel final : public Kernel {
 public:
  StoringKernel(std::unique_ptr<Kernel> inner, DataType storage) : inner_(std::move(inner)), storage_(storage) {}

  bool has_packed(size_t input) const override { return inner_->has_packed(input); }
  bool takes_fp16() const override { return true; }
  std::optional<int64_t> joining_axis() const override { return inner_->joining_axis(); }
  std::optional<LayoutCosts> layout_costs(const NodeShapes& shapes) const override {
    return inner_->layout_costs(shapes);
  }

  bool bind(Binder& binder) const override {
    // An output may have its memory already, since a part of it has been made in place.
    if (View output = binder.output(); output.type == kFloat && output.address.buffer < 0) {
      output.type = storage_;
      binder.set_output(0, std::move(output));
    }
    return inner_->bind(binder);
  }

 private:
  std::unique_ptr<Kernel> inner_;
  DataType storage_;
};

}  // namespace

GemmPrecision::GemmPrecision(const Node& node, const Settings& settings) {
  constexpr std::array kByPrecision{TensorCores::kNone, TensorCores::kTf32, TensorCores::kBFloat16};
  const NodeGroup group(node);
  tensor_cores = kByPrecision.at(static_cast<size_t>(precision_of(group, settings.precisions)));
  if (!is_gemm(group.first()) || is_fused(node, kFusedAttention)) return;
  const DataType declared = declared_type_of(*node.output());
  is_declared = declared != DataType::kUndefined;
  if (is_declared) {
    operands = declared;
  } else if ((settings.mixed_precision || tensor_cores == TensorCores::kBFloat16) && has_weights(node, group)) {
    operands = settings.mixed_precision ? DataType::kFloat16 : DataType::kBFloat16;
  }
}

std::unique_ptr<Kernel> with_storage(const Node& node, const Settings& settings, std::unique_ptr<Kernel> kernel) {
  if (!kernel || settings.is_trial) return kernel;
  const bool makes_floats = node.output() && node.output()->info.type == kFloat;
  return std::make_unique<StoringKernel>(std::move(kernel),
                                         makes_floats ? StorageSearch(settings).of(*node.output()) : kFloat);
}

}  // namespace ferrule::cuda
