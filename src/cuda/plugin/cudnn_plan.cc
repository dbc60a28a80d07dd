#include "cuda/plugin/cudnn_plan.h"

#include <cudnn_frontend.h>

#include "ferrule/error.h"

namespace ferrule::cuda {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Note = fe::NumericalNote_t;
using Pass = Convolution::Pass;
using Sizes = std::array<int64_t, 4>;

// The numbers by which a graph knows its tensors.
enum Uid : uint8_t { kX = 1, kW, kY, kResidual, kBias, kQ, kK, kV, kO, kScale };
using Addresses = std::unordered_map<int64_t, void*>;

template <size_t kCount>
std::vector<int64_t> listed(const std::array<int64_t, kCount>& values) {
  return {values.begin(), values.end()};
}

fe::DataType_t type_of(DataType type) {
  if (type == DataType::kFloat32) return fe::DataType_t::FLOAT;
  return type == DataType::kFloat16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16;
}

AttentionCall::Layout as_nhwc(const ImageSizes& sizes) {
  return {sizes, {sizes[1] * sizes[2] * sizes[3], 1, sizes[1] * sizes[3], sizes[1]}};
}

fe::graph::Tensor_attributes described(Uid uid, const AttentionCall::Layout& layout) {
  return fe::graph::Tensor_attributes().set_uid(uid).set_dim(listed(layout.sizes)).set_stride(listed(layout.strides));
}

void mark_output(const GraphTensor& tensor, Uid uid, const AttentionCall::Layout& layout) {
  tensor->set_output(true).set_uid(uid).set_dim(listed(layout.sizes)).set_stride(listed(layout.strides));
}

// The residual comes before the bias, as in the pattern that cuDNN has precompiled kernels for.
GraphTensor add_epilogue(Graph& graph, GraphTensor sums, const Convolution::Form& form) {
  const auto pointwise = [](fe::PointwiseMode_t mode) { return fe::graph::Pointwise_attributes().set_mode(mode); };
  const auto add = [&](Uid uid, const ImageSizes& sizes) {
    sums = graph.pointwise(sums, graph.tensor(described(uid, as_nhwc(sizes))), pointwise(fe::PointwiseMode_t::ADD));
  };
  if (form.epilogue.has_residual) add(kResidual, form.y);
  if (form.epilogue.has_bias) add(kBias, {1, form.y[1], 1, 1});
  if (form.epilogue.activation == Activation::kNone) return sums;
  return graph.pointwise(sums, pointwise(fe::PointwiseMode_t::RELU_FWD));
}

void add_convolution(Graph& graph, const Convolution::Form& form) {
  const auto with_window = [&](auto attributes) {
    return attributes.set_padding(listed(form.padding))
        .set_stride(listed(form.strides))
        .set_dilation(listed(form.dilations));
  };
  const auto image = [&](Uid uid, const ImageSizes& sizes) { return graph.tensor(described(uid, as_nhwc(sizes))); };
  if (form.pass == Pass::kBackwardData) {
    return mark_output(
        graph.conv_dgrad(image(kY, form.y), image(kW, form.w), with_window(fe::graph::Conv_dgrad_attributes())), kX,
        as_nhwc(form.x));
  }
  if (form.pass == Pass::kBackwardFilter) {
    return mark_output(
        graph.conv_wgrad(image(kY, form.y), image(kX, form.x), with_window(fe::graph::Conv_wgrad_attributes())), kW,
        as_nhwc(form.w));
  }
  const GraphTensor sums =
      graph.conv_fprop(image(kX, form.x), image(kW, form.w), with_window(fe::graph::Conv_fprop_attributes()));
  sums->set_dim(listed(form.y)).set_stride(listed(as_nhwc(form.y).strides));
  mark_output(add_epilogue(graph, sums, form), kY, as_nhwc(form.y));
}

void add_attention(Graph& graph, const AttentionCall::Form& form) {
  using enum AttentionCall::Causality;
  const auto floats = [&](Uid uid, const AttentionCall::Layout& layout) {
    return graph.tensor(described(uid, layout).set_data_type(fe::DataType_t::FLOAT));
  };
  const GraphTensor scale = floats(kScale, {Sizes{1, 1, 1, 1}, Sizes{1, 1, 1, 1}});
  scale->set_is_pass_by_value(true);
  fe::graph::SDPA_attributes attributes;
  attributes.set_generate_stats(false).set_attn_scale(scale);
  if (form.has_bias) attributes.set_bias(floats(kBias, form.bias));
  if (form.causality != kNone) {
    attributes
        .set_diagonal_alignment(form.causality == kTopLeft ? fe::DiagonalAlignment_t::TOP_LEFT
                                                           : fe::DiagonalAlignment_t::BOTTOM_RIGHT)
        .set_diagonal_band_right_bound(0);
  }
  if (form.window > 0) attributes.set_diagonal_band_left_bound(form.window);
  mark_output(graph.sdpa(graph.tensor(described(kQ, form.q)), graph.tensor(described(kK, form.k)),
                         graph.tensor(described(kV, form.v)), attributes)[0],
              kO, form.o);
}

// What an engine may not do.
std::vector<Note> barred_notes(const Convolution::Form& form) {
  std::vector<Note> notes{Note::NONDETERMINISTIC, Note::REDUCED_PRECISION_REDUCTION, Note::DOWN_CONVERT_INPUTS};
  if (form.arithmetic.operands == DataType::kFloat32 && form.arithmetic.tensor_cores == TensorCores::kNone)
    notes.push_back(Note::TENSOR_CORE);
  if (form.is_direct) notes.insert(notes.end(), {Note::WINOGRAD, Note::FFT});
  return notes;
}

}  // namespace

class CudnnPlan::Impl {
 public:
  Impl(DataType type, const Target& target) : handle_(target.handle) {
    graph.set_io_data_type(type_of(type))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    if (handle_) return;
    const auto properties = std::make_shared<fe::DeviceProperties>();
    require_good(properties->deserialize({target.properties.begin(), target.properties.end()}));
    graph.set_device_properties(properties).set_sm_version(target.capability);
  }

  // Whatever goes wrong here means that cuDNN does not take the graph.
  void ask_heuristics(const std::vector<Note>& barred, const Target& target) {
    if (graph.validate().is_bad() ||
        (handle_ ? graph.build_operation_graph(handle_) : graph.build_operation_graph()).is_bad() ||
        graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}).is_bad()) {
      return;
    }
    graph.deselect_numeric_notes(barred).deselect_workspace_greater_than(static_cast<int64_t>(target.workspace_bytes));
    workspace_bytes_ = static_cast<int64_t>(target.workspace_bytes);
    offered_ = graph.get_execution_plan_count();
  }

  bool is_offered() const { return offered_ > 0; }

  bool has_candidate(int algorithm) {
    for (; algorithm >= std::ssize(candidates) && tried_ < offered_; ++tried_) {
      int64_t bytes = 0;
      if (graph.build_plan_at_index(tried_).is_good() &&
          graph.get_workspace_size_plan_at_index(tried_, bytes).is_good() && bytes <= workspace_bytes_) {
        candidates.push_back(tried_);
      }
    }
    return algorithm < std::ssize(candidates);
  }

  bool try_execute(int algorithm, Addresses addresses, cudnnHandle_t handle, void* workspace) {
    std::erase_if(addresses, [](const auto& entry) { return entry.second == nullptr; });
    while (has_candidate(algorithm)) {
      const fe::error_t result = graph.execute_plan_at_index(handle, addresses, workspace, candidates[algorithm]);
      if (result.is_good()) return true;
      // The frontend gives cuDNN's status only as text.
      if (result.err_msg.find("NOT_SUPPORTED") == std::string::npos) require_good(result);
      candidates.erase(candidates.begin() + algorithm);
    }
    return false;
  }

  Graph graph;
  std::vector<int64_t> candidates;  // The heuristics' ranks of those that have been built.

 private:
  static void require_good(const fe::error_t& result) {
    if (result.is_bad()) throw Error(ErrorCode::kInternal, "cuDNN: " + result.err_msg);
  }

  cudnnHandle_t handle_;
  int64_t workspace_bytes_ = 0;
  int64_t offered_ = 0;
  int64_t tried_ = 0;
};

CudnnPlan::CudnnPlan(const Convolution::Form& form, const Target& target)
    : impl_(std::make_unique<Impl>(form.arithmetic.operands, target)) {
  add_convolution(impl_->graph, form);
  impl_->ask_heuristics(barred_notes(form), target);
}

CudnnPlan::CudnnPlan(const AttentionCall::Form& form, const Target& target)
    : impl_(std::make_unique<Impl>(form.type, target)) {
  add_attention(impl_->graph, form);
  impl_->ask_heuristics({}, target);
}

CudnnPlan::~CudnnPlan() = default;

bool CudnnPlan::is_offered() const { return impl_->is_offered(); }

bool CudnnPlan::has_candidate(int algorithm) { return impl_->has_candidate(algorithm); }

std::string CudnnPlan::name_of(int algorithm) const {
  std::string name;
  return impl_->graph.get_plan_name_at_index(impl_->candidates.at(algorithm), name).is_good() ? name : "unnamed";
}

bool CudnnPlan::try_execute(const Convolution& call, cudnnHandle_t handle, void* workspace) {
  return impl_->try_execute(
      call.algorithm,
      {{kX, call.x}, {kW, call.w}, {kY, call.y}, {kResidual, call.addends.residual}, {kBias, call.addends.bias}},
      handle, workspace);
}

bool CudnnPlan::try_execute(const AttentionCall& call, cudnnHandle_t handle, void* workspace) {
  float scale = call.scale;
  return impl_->try_execute(
      call.algorithm, {{kQ, call.q}, {kK, call.k}, {kV, call.v}, {kBias, call.bias}, {kO, call.o}, {kScale, &scale}},
      handle, workspace);
}

}  // namespace ferrule::cuda
