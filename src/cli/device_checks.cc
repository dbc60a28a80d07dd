#include "cli/device_checks.h"

#include <random>

#include "compiler/engine_internals.h"
#include "core/convert.h"
#include "core/data_type.h"
#include "core/optimizer_step.h"
#include "generation/device_tables.h"
#include "generation/sampler.h"
#include "ops/contrib/block_quantized.h"
#include "ops/fused/fused.h"
#include "ops/fused/gradients.h"
#include "ops/fused/paged_attention.h"
#include "ops/fused/sdpa.h"
#include "session/session_internals.h"
#include "tuning/output_error.h"

namespace ferrule::cli {
namespace {

// A few times the unit roundoff of each.
constexpr double kTf32Tolerance = 2e-3;
constexpr double kBFloat16Tolerance = 2e-2;

/// A small model with seeded inputs.
class Sample : public GraphBuilder {
 public:
  Sample() : GraphBuilder(graph_) {}
  Sample(const Sample&) = delete;
  Sample& operator=(const Sample&) = delete;

  Tensor random(const Shape& shape, double bound = 1, DataType type = DataType::kFloat32) {
    Tensor values = Tensor::empty(DataType::kFloat64, shape);
    std::uniform_real_distribution<double> uniform(is_float(type) ? -bound : 0, bound);
    for (double& value : values.mutable_values<double>()) value = uniform(random_);
    return converted(values, type);
  }

  Edge* input(const Tensor& value) {
    inputs_.emplace_back(format_text("x{}", inputs_.size()), value);
    return graph_.add_input(inputs_.back().first, ValueInfo::of(value.type(), value.shape()));
  }
  Edge* input(const Shape& shape) { return input(random(shape)); }
  Edge* indices(const Shape& shape, int64_t bound) {
    return input(random(shape, static_cast<double>(bound), DataType::kInt64));
  }
  Edge* weights(const Shape& shape) { return constant(random(shape)); }
  Edge* custom(std::string_view domain, std::string_view op_type, std::vector<Edge*> inputs, Attributes attributes) {
    return node({std::string(op_type), std::move(attributes), std::string(domain)}, std::move(inputs), 1)[0];
  }
  void output(Edge* edge) { graph_.add_output(edge); }

  // The first run launches one by one, the second records a graph, and the third repeats that.
  std::vector<Value> run(const Options& options, bool uses_libraries = true, int runs = 3) const {
    Model model;
    model.graph = graph_.clone();
    for (const Edge* edge : graph_.inputs()) model.inputs.push_back(spec_of(edge->info, edge->name));
    for (size_t i = 0; i < graph_.outputs().size(); ++i) model.outputs.push_back({.name = format_text("y{}", i)});
    const Session session(EngineInternals::compile(std::move(model), options, {.uses_libraries = uses_libraries}));
    std::vector<Value> results;
    for (int run = 0; run < runs; ++run) results = SessionInternals::run_to_host(session, inputs_);
    return results;
  }
  std::vector<Value> run_on_cpu() const { return run({.matmul_precision = MatmulPrecision::kHighest}, true, 1); }

 private:
  Graph graph_;
  NamedValues inputs_;
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c, cert-msc51-cpp): reports are to be comparable.
};

struct Variant {
  MatmulPrecision matmul_precision = MatmulPrecision::kHighest;
  Precision precision = Precision::kFull;
  bool uses_libraries = true;
};

Options options_for(Device device, const Logger& logger, const Variant& variant = {}) {
  return {.logger = variant.uses_libraries ? logger : Logger{Severity::kError},
          .precision = variant.precision,
          .providers = {std::string(device.name())},
          .placement = {.least_bytes = 0},
          .matmul_precision = variant.matmul_precision};
}

DeviceCheck of_model(std::string_view name, void (*build)(Sample&), Variant variant = {}) {
  const auto run = [=](Device device, const Logger& logger) {
    Sample sample;
    build(sample);
    return tuning::output_error(sample.run(options_for(device, logger, variant), variant.uses_libraries),
                                sample.run_on_cpu());
  };
  if (variant.matmul_precision == MatmulPrecision::kMedium) return {name, run, kBFloat16Tolerance};
  if (variant.matmul_precision == MatmulPrecision::kHigh || variant.precision == Precision::kMixed)
    return {name, run, kTf32Tolerance};
  return {name, run};
}

double check_memory(Device device, const Logger& /*logger*/) {
  const Tensor values = Sample().random({1 << 21});
  return tuning::difference_between(values.to(device).clone().to(Device()), values).relative;
}

void movement(Sample& m) {
  Edge* const x = m.input({4, 6, 10});
  m.output(m.op("Transpose", {x}));
  m.output(m.op("Gather", {x, m.indices({7}, 6)}, {{"axis", 1}}));
  m.output(m.op("ScatterElements", {x, m.indices({9, 6, 10}, 4), m.input({9, 6, 10})}, {{"reduction", "add"}}));
  m.output(m.op("TensorScatter", {x, m.input({4, 2, 10}), m.indices({4}, 5)}));
  m.output(m.op("Resize", {x, nullptr, nullptr, m.ints({4, 9, 15})}, {{"mode", "linear"}}));
}

void other_types(Sample& m) {
  Edge* const numbers = m.indices({5, 70}, 100);
  m.output(m.op("ReduceSum", {m.op("Mul", {numbers, numbers}), m.ints({1})}));
  m.output(m.op("Less", {m.input({300}), m.input({300})}));
}

void chains(Sample& m) {
  Edge* const x = m.op("Add", {m.input({3, 40, 50}), m.input({40, 1})});
  m.output(m.op("Mul", {m.op("Sigmoid", {x}), m.op("Sin", {m.op("Erf", {x})})}));
}

void rows(Sample& m) {
  for (const int64_t length : {40, 1000}) {
    Edge* const x = m.input({6, length});
    m.output(m.op("Softmax", {x}));
    m.output(m.op("LayerNormalization", {x, m.weights({length}), m.weights({length})}));
    m.output(m.op("ReduceL2", {x, m.ints({1})}));
    m.output(m.op("ArgMax", {x}, {{"axis", 1}}));
    m.output(m.op("NegativeLogLikelihoodLoss", {x, m.indices({6}, length)}, {{"reduction", "none"}}));
  }
}

void pools(Sample& m) {
  const Attributes window{{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}, {"pads", Shape{1, 1, 1, 1}}};
  Edge* const x = m.input({2, 8, 12, 12});
  m.output(m.op("MaxPool", {x}, window));
  m.output(m.op("AveragePool", {x}, window));
  m.output(m.custom(kFusedDomain, kMaxPoolGradient, {x, m.input({2, 8, 6, 6})}, window));
}

void gemms(Sample& m) {
  const auto linear = [&](const Shape& shape, int64_t cols) {
    return m.op("Add", {m.op("MatMul", {m.input(shape), m.weights({shape.back(), cols})}), m.weights({cols})});
  };
  m.output(m.op("Relu", {m.op("Add", {linear({2, 24, 96}, 64), m.input({2, 24, 64})})}));
  m.output(linear({1, 96}, 64));
  m.output(linear({24, 96}, 1));
  m.output(
      m.op("MatMul", {m.input({3, 17, 33}), m.op("Transpose", {m.input({3, 9, 33})}, {{"perm", Shape{0, 2, 1}}})}));
}

void gelu(Sample& m) {
  m.output(m.op("Gelu", {m.op("Gemm", {m.input({24, 96}), m.weights({96, 64}), m.weights({64})})},
                {{"approximate", "tanh"}}));
}

void convolutions(Sample& m) {
  const Attributes padded{{"pads", Shape{1, 1, 1, 1}}};
  Edge* const x =
      m.op("Relu", {m.op("Conv", {m.input({2, 3, 14, 14}), m.weights({16, 3, 3, 3}), m.weights({16})}, padded)});
  Edge* const y = m.op("Conv", {x, m.weights({16, 16, 3, 3}), m.weights({16})}, padded);
  Edge* const block = m.op("Relu", {m.op("Add", {y, x})});
  m.output(m.op("Conv", {block, m.weights({16, 1, 3, 3})}, {{"group", 16}}));
}

void convolution_gradients(Sample& m) {
  Edge* const gradient = m.input({2, 16, 10, 10});
  m.output(m.op("ConvTranspose", {gradient, m.weights({16, 8, 3, 3})}));
  m.output(m.custom(kFusedDomain, kConvWeightGradient, {m.input({2, 8, 12, 12}), gradient},
                    {{"kernel_shape", Shape{3, 3}}}));
}

void recurrent(Sample& m) {
  m.output(m.op("LSTM", {m.input({5, 3, 8}), m.weights({1, 24, 8}), m.weights({1, 24, 6})}, {{"hidden_size", 6}}));
}

void attention(Sample& m) {
  const auto heads = [&](int64_t count, int64_t length) { return m.input({2, count, length, 64}); };
  m.output(m.op("Attention", {heads(4, 70), heads(2, 70), heads(2, 70)}, {{"is_causal", 1}}));
  m.output(m.op("Attention", {heads(4, 40), heads(4, 48), heads(4, 48), m.input({2, 1, 1, 48})}));
  m.output(m.op("Attention", {heads(4, 1), heads(2, 600), heads(2, 600)}));
}

void decoder_operators(Sample& m) {
  const BlockQuantizedMatrix matrix{.depth = 128, .cols = 48, .block_size = 32};
  for (const int64_t tokens : {3, 40}) {
    m.output(
        m.custom(kMicrosoftDomain, "MatMulNBits",
                 {m.input({tokens, 128}), m.constant(m.random({48, 4, 16}, 256, DataType::kUInt8)), m.weights({48, 4})},
                 matrix.attributes()));
  }
  m.output(
      m.op("RotaryEmbedding", {m.input({1, 4, 5, 16}), m.weights({9, 8}), m.weights({9, 8}), m.indices({1, 5}, 9)}));
}

double check_paged_attention(Device device, const Logger& logger) {
  constexpr int64_t kTokens = 100;
  const auto operands = [](Sample& m) {
    return SdpaEdges{m.input({1, 4, kTokens, 32}), m.input({1, 2, kTokens, 32}), m.input({1, 2, kTokens, 32})};
  };
  Sample plain;
  plain.output(build_sdpa(plain, operands(plain), {.scale = 1, .is_causal = true}));

  const int64_t page_bytes = 2 * PlainKvPage{32, 32}.byte_size();
  const DeviceBuffer memory(2 * page_bytes, device);
  auto* const first_page = static_cast<std::byte*>(memory.data());
  const std::array pages{first_page + page_bytes, first_page};
  const PagedLayer layer{pages};
  const PagedSequence sequence{0, kTokens, {&layer, 1}, {}, {}};
  DeviceTables tables(device);
  PagedStep step{{}, tables.upload({&sequence, 1})};
  Sample paged;
  const SdpaEdges in = operands(paged);
  Edge* const batch = paged.input(Tensor::borrow(DataType::kUInt8, {sizeof(step)}, &step));
  paged.output(build_paged_attention(paged, {in.queries, in.keys, in.values, batch, nullptr}, {}));
  return tuning::output_error(paged.run(options_for(device, logger)), plain.run_on_cpu());
}

// Returns the share of the tokens that differ.
double check_sampling(Device device, const Logger& /*logger*/) {
  constexpr int64_t kVocabulary = 5000;
  const Tensor logits = Sample().random({kVocabulary}, 8);
  std::array<GenerationOptions, 3> settings{};
  settings[1].temperature = 0.7F;
  settings[2].top_k = 40;
  settings[2].top_p = 0.9F;
  double wrong = 0;
  for (GenerationOptions& options : settings) {
    options.seed = 1;
    Tensor on_device = logits.to(device);
    Tensor token = Tensor::empty(DataType::kInt64, {}, device);
    TokenDraw draw = Sampler(options).next_draw();
    draw.logits = static_cast<float*>(on_device.mutable_data());
    draw.token = static_cast<int64_t*>(token.mutable_data());
    check(DeviceDriver::of(device).default_queue()->draw_tokens({&draw, 1}, kVocabulary), "it has no such kernel");
    wrong += to_int(token.to(Device())) == Sampler(options).choose(logits.values<float>()) ? 0 : 1;
  }
  return wrong / settings.size();
}

double check_optimizer(Device device, const Logger& /*logger*/) {
  Sample sample;
  Tensor parameter = sample.random({1000});
  const Tensor gradient = sample.random({1000});
  Tensor moved = parameter.to(device);
  const Tensor slope = gradient.to(device);
  const OptimizerStep step{
      .count = moved.size(), .parameter = moved.mutable_data(), .gradient = slope.data(), .rate = 0.5};
  check(DeviceDriver::of(device).default_queue()->optimize(step), "it has no such kernel");
  for (int64_t i = 0; i < step.count; ++i) parameter.mutable_values<float>()[i] -= gradient.values<float>()[i] / 2;
  return tuning::difference_between(moved.to(Device()), parameter).relative;
}

}  // namespace

std::vector<DeviceCheck> device_checks() {
  constexpr Variant kOwnKernels{.uses_libraries = false};
  constexpr Variant kTf32{MatmulPrecision::kHigh};
  constexpr Variant kBFloat16{MatmulPrecision::kMedium};
  constexpr Variant kMixed{.precision = Precision::kMixed};
  DeviceCheck approximate_gelu = of_model("cuBLASLt: GELU in the epilogue", gelu);
  approximate_gelu.tolerance = kTf32Tolerance;  // It may use the GPU's approximate tanh.
  return {{"memory and copies", check_memory},
          of_model("transposes, gathers, scatters and Resize", movement),
          of_model("integers and comparisons", other_types),
          of_model("elementwise chains, interpreted", chains, kOwnKernels),
          of_model("reductions, softmax and normalization", rows),
          of_model("pooling and its gradient", pools),
          of_model("flash attention", attention),
          of_model("GEMMs without cuBLASLt", gemms, kOwnKernels),
          of_model("convolutions without cuDNN", convolutions, kOwnKernels),
          of_model("their gradients without cuDNN", convolution_gradients, kOwnKernels),
          {"the paged KV cache", check_paged_attention},
          {"sampling", check_sampling},
          {"an optimizer's step", check_optimizer},
          of_model("NVRTC: elementwise chains", chains),
          of_model("cuBLASLt: float32", gemms),
          of_model("cuBLASLt: TF32", gemms, kTf32),
          of_model("cuBLASLt: bfloat16", gemms, kBFloat16),
          of_model("cuBLASLt: float16", gemms, kMixed),
          approximate_gelu,
          of_model("an LSTM", recurrent),
          of_model("4-bit weights and rotary embeddings", decoder_operators),
          of_model("cuDNN: convolutions in float32", convolutions),
          of_model("cuDNN: convolutions in TF32", convolutions, kTf32),
          of_model("cuDNN: convolutions in bfloat16", convolutions, kBFloat16),
          of_model("cuDNN: convolutions in float16", convolutions, kMixed),
          of_model("cuDNN: gradients of convolutions", convolution_gradients),
          of_model("cuDNN: flash attention", attention, kBFloat16)};
}

}  // namespace ferrule::cli
