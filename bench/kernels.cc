// Micro-benchmarks of single operators on one thread, with the GEMM beside OpenBLAS's.
#include <benchmark/benchmark.h>
#include <cblas.h>

#include <random>

#include "compiler/engine_internals.h"
#include "graph/builder.h"

namespace ferrule {
namespace {

Tensor random_tensor(const Shape& shape) {
  Tensor tensor = Tensor::empty(DataType::kFloat32, shape);
  std::minstd_rand generator;
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (float& value : tensor.mutable_values<float>()) value = uniform(generator);
  return tensor;
}

void report(benchmark::State& state, const char* name, double per_iteration) {
  if (per_iteration > 0) state.counters[name] = {per_iteration, benchmark::Counter::kIsIterationInvariantRate};
}

/// A model of one output, which is timed on a warm context.
class Subject : public GraphBuilder {
 public:
  Subject() : GraphBuilder(model_.graph) {}

  Edge* input(const Shape& shape) {
    const ValueSpec& spec = model_.inputs.emplace_back(ValueSpec{.name = std::to_string(values_.size())});
    values_.push_back(random_tensor(shape));
    return model_.graph.add_input(spec.name, ValueInfo::of(values_.back()));
  }
  Edge* weights(const Shape& shape) { return constant(random_tensor(shape)); }
  Edge* transposed(Edge* x, const Shape& order) { return op("Transpose", {x}, {{"perm", order}}); }

  void time(benchmark::State& state, Edge* result, double flops = 0) {
    model_.graph.add_output(result);
    model_.outputs.push_back({.name = "y"});
    ExecutionContext context(EngineInternals::compile(std::move(model_), {.threads = 1}));
    size_t bytes = 0;
    for (size_t i = 0; i < values_.size(); ++i) {
      context.set_input(std::to_string(i), values_[i]);
      bytes += values_[i].byte_size();
    }
    context.run();
    const Tensor output = context.output("y").tensor();
    context.bind_output("y", output);
    while (state.KeepRunning()) context.run();
    report(state, "FLOP", flops);
    report(state, "bytes", static_cast<double>(bytes + output.byte_size()));
  }

 private:
  Model model_;
  std::vector<Tensor> values_;
};

double product_flops(const benchmark::State& state) {
  return 2.0 * static_cast<double>(state.range(0) * state.range(1) * state.range(2));
}

void product_sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"m", "n", "k"});
  for (const std::vector<int64_t>& sizes : std::vector<std::vector<int64_t>>{{1, 1024, 256},
                                                                             {16, 1536, 384},
                                                                             {128, 768, 768},
                                                                             {128, 3072, 768},
                                                                             {128, 768, 3072},
                                                                             {1500, 384, 384},
                                                                             {3136, 256, 64},
                                                                             {12544, 96, 16}}) {
    benchmark->Args(sizes);
  }
}

// The weights are packed when the model is built. OpenBLAS has no such step, and packs them on every call.
void gemm_packed(benchmark::State& state) {
  Subject s;
  s.time(state,
         s.op("MatMul", {s.input({state.range(0), state.range(2)}), s.weights({state.range(2), state.range(1)})}),
         product_flops(state));
}
BENCHMARK(gemm_packed)->Apply(product_sizes);

void gemm_unpacked(benchmark::State& state) {
  Subject s;
  s.time(state, s.op("MatMul", {s.input({state.range(0), state.range(2)}), s.input({state.range(2), state.range(1)})}),
         product_flops(state));
}
BENCHMARK(gemm_unpacked)->Apply(product_sizes);

void gemm_openblas(benchmark::State& state) {
  const auto m = static_cast<int>(state.range(0));
  const auto n = static_cast<int>(state.range(1));
  const auto k = static_cast<int>(state.range(2));
  const Tensor a = random_tensor({m, k});
  const Tensor b = random_tensor({k, n});
  Tensor c = random_tensor({m, n});
  openblas_set_num_threads(1);
  while (state.KeepRunning()) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a.values<float>().data(), k,
                b.values<float>().data(), n, 0, c.mutable_values<float>().data(), n);
  }
  report(state, "FLOP", product_flops(state));
}
BENCHMARK(gemm_openblas)->Apply(product_sizes);

// The rate counts the arithmetic of the direct method, so Winograd's can pass the machine's peak.
void convolution(benchmark::State& state) {
  const int64_t size = state.range(0);
  const int64_t channels = state.range(1);
  const int64_t taps = state.range(2);
  const int64_t stride = state.range(3);
  const int64_t groups = state.range(4);
  Subject s;
  Edge* const image = s.transposed(s.input({1, size, size, channels}), {0, 3, 1, 2});
  Edge* const y = s.op("Conv", {image, s.weights({channels, channels / groups, taps, taps}), s.weights({channels})},
                       {{"pads", Shape(4, taps / 2)}, {"strides", Shape{stride, stride}}, {"group", groups}});
  const int64_t products = (size / stride) * (size / stride) * channels * (channels / groups) * taps * taps;
  s.time(state, s.transposed(s.op("Relu", {y}), {0, 2, 3, 1}), 2.0 * static_cast<double>(products));
}
BENCHMARK(convolution)
    ->ArgNames({"size", "channels", "taps", "stride", "groups"})
    ->Args({56, 64, 3, 1, 1})
    ->Args({28, 128, 3, 1, 1})
    ->Args({14, 256, 3, 1, 1})
    ->Args({7, 512, 3, 1, 1})
    ->Args({56, 128, 3, 2, 1})
    ->Args({56, 128, 3, 1, 32})
    ->Args({56, 144, 3, 1, 144})
    ->Args({112, 96, 3, 2, 96})
    ->Args({14, 384, 3, 1, 384})
    ->Args({14, 672, 5, 1, 672});

void attention(benchmark::State& state) {
  const Shape shape{1, state.range(0), state.range(1), state.range(2)};
  Subject s;
  const auto heads = [&](const Shape& order) { return s.transposed(s.input(shape), order); };
  Edge* const scores = s.op("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})});
  Edge* const weights = s.op("Softmax", {s.op("Mul", {scores, s.scalar(DataType::kFloat32, 0.125)})});
  s.time(state, s.transposed(s.op("MatMul", {weights, heads({0, 2, 1, 3})}), {0, 2, 1, 3}),
         4.0 * static_cast<double>(element_count(shape) * state.range(0)));
}
BENCHMARK(attention)
    ->ArgNames({"length", "heads", "depth"})
    ->Args({128, 12, 32})
    ->Args({197, 12, 64})
    ->Args({1500, 6, 64});

void unary(benchmark::State& state, const char* op_type, const Shape& shape) {
  Subject s;
  s.time(state, s.op(op_type, {s.input(shape)}));
}
BENCHMARK_CAPTURE(unary, relu, "Relu", Shape{32768});
BENCHMARK_CAPTURE(unary, swish, "Swish", Shape{32768});
BENCHMARK_CAPTURE(unary, gelu, "Gelu", Shape{32768});
BENCHMARK_CAPTURE(unary, tanh, "Tanh", Shape{32768});
BENCHMARK_CAPTURE(unary, softmax, "Softmax", Shape{128, 256});
BENCHMARK_CAPTURE(unary, log_softmax, "LogSoftmax", Shape{16, 32000});
BENCHMARK_CAPTURE(unary, transpose, "Transpose", Shape{1000, 1000});

void elementwise_chain(benchmark::State& state) {
  Subject s;
  Edge* const scaled = s.op("Mul", {s.input({512, 768}), s.weights({768})});
  s.time(state, s.op("Relu", {s.op("Add", {scaled, s.input({512, 768})})}));
}
BENCHMARK(elementwise_chain);

void reduction(benchmark::State& state, const char* op_type, int64_t axis) {
  Subject s;
  s.time(state, s.op(op_type, {s.input({512, 768}), s.ints({axis})}));
}
BENCHMARK_CAPTURE(reduction, sum_of_rows, "ReduceSum", 1);
BENCHMARK_CAPTURE(reduction, sum_of_columns, "ReduceSum", 0);
BENCHMARK_CAPTURE(reduction, max_of_rows, "ReduceMax", 1);

}  // namespace
}  // namespace ferrule

BENCHMARK_MAIN();
