#include "support/test_model.h"

#include <cmath>
#include <cstring>

#include "compiler/engine_internals.h"
#include "core/convert.h"
#include "core/data_type.h"
#include "io/numbers.h"
#include "ops/inference.h"
#include "ops/interpreter.h"
#include "passes/optimize.h"
#include "support/emulated_amx.h"
#include "support/gpus.h"

namespace ferrule {
namespace {

void count_operators(const Graph& graph, std::map<std::string, int>& counts) {
  for (const Node& node : graph.nodes()) {
    ++counts[node.op_type];
    for (const Graph* subgraph : node.subgraphs()) count_operators(*subgraph, counts);
  }
}

testing::AssertionResult is_equal(const Tensor& actual, const Tensor& expected) {
  for (int64_t i = 0; i < actual.size(); ++i) {
    if (load_number(actual, i) == load_number(expected, i)) continue;
    return testing::AssertionFailure() << "element " << i << " of " << to_string(actual.shape()) << " is "
                                       << element_text(actual, i) << ", not " << element_text(expected, i);
  }
  return testing::AssertionSuccess();
}

}  // namespace

std::vector<CpuUnderTest> CpuUnderTest::all() {
  std::vector<CpuUnderTest> cpus(emulated_amx_kernels().begin(), emulated_amx_kernels().end());
  std::ranges::copy(supported_isas(), std::back_inserter(cpus));
  return cpus;
}

Tensor TestModel::random(const Shape& shape, float low, float high) {
  Tensor tensor = Tensor::empty(DataType::kFloat32, shape);
  for (float& value : tensor.mutable_values<float>())
    value = low + (high - low) * 0x1p-24F * static_cast<float>(random_() >> 8);
  return tensor;
}

Tensor TestModel::random_bools(const Shape& shape) {
  Tensor tensor = Tensor::empty(DataType::kBool, shape);
  for (bool& value : tensor.mutable_values<bool>()) value = !one_in(3);
  return tensor;
}

Edge* TestModel::input(const Tensor& value, bool is_dynamic) {
  ValueSpec& spec = specs_.emplace_back(ValueSpec{.name = "x" + std::to_string(inputs_.size()), .type = value.type()});
  spec.shape.emplace();
  for (const int64_t size : value.shape()) spec.shape->push_back({.size = is_dynamic ? Dimension::kDynamic : size});
  inputs_.emplace_back(spec.name, value);
  return graph_.add_input(spec.name, ValueInfo::of(spec));
}

Edge* TestModel::token_input(std::string name, const Tensor& value) {
  std::vector<Dimension> shape{{.name = "batch"}, {.name = "tokens"}};
  for (int64_t axis = 2; axis < value.rank(); ++axis) shape.push_back({.size = value.dim(axis)});
  const ValueSpec& spec = specs_.emplace_back(ValueSpec{.name = std::move(name), .type = value.type(), .shape = shape});
  inputs_.emplace_back(spec.name, value);
  return graph_.add_input(spec.name, ValueInfo::of(spec));
}

Model TestModel::model() const {
  Model model;
  model.graph = graph_.clone();
  model.inputs = specs_;
  for (size_t i = 0; i < graph_.outputs().size(); ++i) model.outputs.push_back({.name = "y" + std::to_string(i)});
  return model;
}

Engine TestModel::compile(const Options& options, CpuUnderTest cpu) const {
  return EngineInternals::compile(model(), options, {.kernels = cpu.kernels});
}

std::vector<Value> TestModel::reference(Composites composites) const {
  Graph copy = graph_.clone();
  infer_shapes(copy, nullptr, composites);
  std::vector<Value> values;
  for (const auto& [name, value] : inputs_) values.push_back(value);
  return Interpreter().run(copy, values);
}

std::map<std::string, int> TestModel::operators(Optimization level) const {
  Graph copy = graph_.clone();
  optimize(copy, level);
  std::map<std::string, int> counts;
  count_operators(copy, counts);
  return counts;
}

std::map<std::string, int> TestModel::kernels(Optimization level) const {
  return kernels({.optimization = level}, selected_isa());
}

std::map<std::string, int> TestModel::kernels(Options options, CpuUnderTest cpu) const {
  options.profiling = true;
  const Session session(compile(options, cpu));
  session.run(inputs_);
  std::map<std::string, int> counts;
  for (const ProfileEvent& event : session.engine().take_profile().events) ++counts[event.kernel];
  return counts;
}

testing::AssertionResult TestModel::agrees_with_reference() const {
  const std::vector<Value> expected = reference();
  const auto failure = [&](const auto&... parts) {
    return ((testing::AssertionFailure() << ... << parts) << "\n" << to_string(graph_));
  };
  for (const Device gpu : is_for_gpus_ ? gpus() : std::vector<Device>()) {
    for (const Optimization level : {Optimization::kNone, Optimization::kAll}) {
      Options options = wholly_on(gpu);
      options.optimization = level;
      const std::vector<Value> actual = Session(compile(options)).run(inputs_);
      for (size_t i = 0; i < actual.size(); ++i) {
        const testing::AssertionResult close = is_close(actual[i].tensor().to(Device()), expected[i].tensor());
        if (!close)
          return failure("output ", i, " on ", gpu.name(), " at level ", static_cast<int>(level), ": ",
                         close.message());
      }
    }
  }
  for (const CpuUnderTest cpu : CpuUnderTest::all()) {
    for (const Optimization level : {Optimization::kNone, Optimization::kAll}) {
      const std::vector<Value> actual = Session(compile({.threads = 1, .optimization = level}, cpu)).run(inputs_);
      for (size_t i = 0; i < actual.size(); ++i) {
        const testing::AssertionResult close = is_close(actual[i].tensor(), expected[i].tensor());
        if (!close)
          return failure("output ", i, " on ", cpu.name, " at level ", static_cast<int>(level), ": ", close.message());
      }
      const bool is_usual = cpu.kernels == &ferrule::cpu::simd_kernels(selected_isa());
      if (!(is_usual || cpu.name == CpuUnderTest::kEmulatedAmx) || level != Optimization::kAll) continue;
      for (const int threads : {2, 3, 7}) {
        const std::vector<Value> threaded = Session(compile({.threads = threads}, cpu)).run(inputs_);
        if (!std::ranges::equal(threaded, actual, have_same_bits))
          return failure("results change with ", threads, " threads");
      }
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult TestModel::keeps_the_promise_of(MatmulPrecision precision, int layers) const {
  // The unit roundoffs of TF32 and bfloat16.
  const double tolerance = layers * (precision == MatmulPrecision::kHigh ? 0x1p-11 : 0x1p-8);
  const std::vector<Value> expected = reference();
  for (const CpuUnderTest cpu : CpuUnderTest::all()) {
    const auto run_on = [&](int threads) {
      return Session(compile({.threads = threads, .matmul_precision = precision}, cpu)).run(inputs_);
    };
    const std::vector<Value> actual = run_on(1);
    for (size_t i = 0; i < actual.size(); ++i) {
      const double error = relative_error(actual[i].tensor(), expected[i].tensor());
      if (!(error <= tolerance))
        return testing::AssertionFailure() << "output " << i << " on " << cpu.name << " is off by " << error << "\n"
                                           << to_string(graph_);
    }
    for (const int threads : {2, 7}) {
      if (!std::ranges::equal(run_on(threads), actual, have_same_bits))
        return testing::AssertionFailure() << "results on " << cpu.name << " change with " << threads << " threads";
    }
  }
  return testing::AssertionSuccess();
}

bool have_same_bits(const Value& a, const Value& b) {
  return a.tensor().shape() == b.tensor().shape() &&
         std::memcmp(a.tensor().data(), b.tensor().data(), a.tensor().byte_size()) == 0;
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  double squared_errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double value = actual.values<float>()[i];
    const double wanted = expected.values<float>()[i];
    if (std::isfinite(wanted)) {
      squared_errors += (value - wanted) * (value - wanted);
      squares += wanted * wanted;
    } else if (value != wanted && !(std::isnan(value) && std::isnan(wanted))) {
      return INFINITY;
    }
  }
  return squared_errors == 0 ? 0 : std::sqrt(squared_errors / squares);
}

testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << to_string(ValueInfo::of(actual)) << " is not "
                                       << to_string(ValueInfo::of(expected));
  }
  if (!is_float(actual.type())) return is_equal(actual.contiguous(), expected.contiguous());
  const Tensor wide_actual = converted(actual, DataType::kFloat64);
  const Tensor wide_expected = converted(expected, DataType::kFloat64);
  const double* const got = wide_actual.values<double>().data();
  const double* const want = wide_expected.values<double>().data();
  const int64_t count = actual.size();
  double scale = 1;
  for (int64_t i = 0; i < count; ++i) {
    if (want[i] > scale || -want[i] > scale) scale = std::isfinite(want[i]) ? std::abs(want[i]) : scale;
  }
  for (int64_t i = 0; i < count; ++i) {
    const double error = got[i] > want[i] ? got[i] - want[i] : want[i] - got[i];
    if (error <= tolerance * scale || got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
    return testing::AssertionFailure() << "element " << i << " of " << to_string(actual.shape()) << " is " << got[i]
                                       << ", not " << want[i];
  }
  return testing::AssertionSuccess();
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace ferrule
