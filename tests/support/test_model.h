#pragma once

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <string>
#include <vector>

#include "core/os/cpu_info.h"
#include "cpu/common/simd_kernels.h"
#include "ferrule/session.h"
#include "graph/builder.h"
#include "graph/model.h"
#include "ops/inference.h"

namespace ferrule {

/// The kernels of an instruction set, or those of emulated AMX.
struct CpuUnderTest {
  static constexpr std::string_view kEmulatedAmx = "emulated AMX";

  CpuUnderTest(Isa isa) : name(to_string(isa)), kernels(&cpu::simd_kernels(isa)) {}
  CpuUnderTest(const cpu::SimdKernels& emulated) : name(kEmulatedAmx), kernels(&emulated) {}

  /// All that this processor runs.
  static std::vector<CpuUnderTest> all();

  std::string_view name;
  const cpu::SimdKernels* kernels;
};

/// A model written in a test, with seeded random inputs and weights.
class TestModel : public GraphBuilder {
 public:
  explicit TestModel(uint32_t seed = 0) : GraphBuilder(graph_), random_(seed) {}
  TestModel(const TestModel&) = delete;
  TestModel& operator=(const TestModel&) = delete;

  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  /// Floats in [low, high).
  Tensor random(const Shape& shape, float low = -1, float high = 1);
  Tensor random_bools(const Shape& shape);

  /// Inputs are named x0, x1 and so on. With `is_dynamic`, only the rank is declared.
  Edge* input(const Tensor& value, bool is_dynamic = false);
  /// One whose first two axes are the dynamic sizes "batch" and "tokens".
  Edge* token_input(std::string name, const Tensor& value);
  Edge* input(const Shape& shape) { return input(random(shape)); }
  Edge* weights(const Shape& shape) { return constant(random(shape)); }
  Edge* number(double value) { return scalar(DataType::kFloat32, value); }
  /// Outputs are named y0, y1 and so on.
  void output(Edge* edge) { graph_.add_output(edge); }

  const NamedValues& inputs() const { return inputs_; }
  Model model() const;
  Engine compile(const Options& options = {}, CpuUnderTest cpu = selected_isa()) const;
  /// The outputs of the unoptimized graph on the reference kernels.
  std::vector<Value> reference(Composites composites = Composites::kExpand) const;
  /// How often each operator remains after optimizing. Fused ones are counted along with their parts.
  std::map<std::string, int> operators(Optimization level = Optimization::kAll) const;
  /// How often each kernel runs.
  std::map<std::string, int> kernels(Optimization level = Optimization::kAll) const;
  std::map<std::string, int> kernels(Options options, CpuUnderTest cpu) const;

  /// Whether every instruction set, GPU and level of optimization agrees with the reference, and 1, 2, 3 and 7 threads
  /// agree with each other bit for bit.
  testing::AssertionResult agrees_with_reference() const;
  /// For what only the CPU promises.
  void leave_out_gpus() { is_for_gpus_ = false; }
  /// The same on the CPU at a lower precision, where the relative Euclidean error may be that of TF32 or of bfloat16,
  /// for each of the `layers` that follow each other.
  testing::AssertionResult keeps_the_promise_of(MatmulPrecision precision, int layers = 1) const;

 private:
  Graph graph_;
  std::mt19937 random_;
  NamedValues inputs_;
  std::vector<ValueSpec> specs_;
  bool is_for_gpus_ = true;
};

/// Floats may differ by `tolerance` times the largest finite magnitude, or times 1 if that is less. NaN equals NaN.
/// Integers and bools must be equal.
testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5);

/// For contiguous tensors of one type on the CPU.
bool have_same_bits(const Value& a, const Value& b);

/// The Euclidean distance of floats over the length of those that are expected. What is not finite must be the same.
double relative_error(const Tensor& actual, const Tensor& expected);

/// The message of the Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

}  // namespace ferrule
