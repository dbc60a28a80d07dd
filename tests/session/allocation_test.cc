// Counts heap allocations, on every thread, by standing in for the global operator new.
#include <atomic>
#include <cstdlib>
#include <new>

#include "support/test_model.h"

namespace {

std::atomic<int64_t> allocations{0};

void* counted_allocation(size_t size, std::align_val_t alignment) noexcept {
  ++allocations;
#ifdef _WIN32
  return _aligned_malloc(size + 1, static_cast<size_t>(alignment));
#else
  void* memory = nullptr;
  return posix_memalign(&memory, static_cast<size_t>(alignment), size + 1) == 0 ? memory : nullptr;
#endif
}

void release(void* memory) noexcept {
#ifdef _WIN32
  _aligned_free(memory);
#else
  std::free(memory);
#endif
}

}  // namespace

// The other forms of new and delete lead to these.
void* operator new(size_t size, std::align_val_t alignment) {
  if (void* memory = counted_allocation(size, alignment)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t size) { return operator new(size, std::align_val_t{alignof(std::max_align_t)}); }
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { release(memory); }

namespace ferrule {
namespace {

void build_convolutional(TestModel& model) {
  const Attributes same{{"pads", Shape{1, 1, 1, 1}}};
  Edge* x = model.op("Conv", {model.input({1, 3, 40, 40}), model.weights({32, 3, 3, 3}), model.weights({32})}, same);
  x = model.op("Add", {x, model.op("Relu", {model.op("Conv", {x, model.weights({32, 32, 3, 3})}, same)})});
  x = model.op("Conv", {x, model.weights({32, 1, 3, 3})}, {{"group", 32}});
  x = model.op("MaxPool", {x}, {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
  x = model.op("Resize", {x, nullptr, nullptr, model.ints({1, 32, 30, 30})}, {{"mode", std::string("linear")}});
  x = model.op("Flatten", {model.op("GlobalAveragePool", {model.op("Concat", {x, x}, {{"axis", 1}})})});
  model.output(model.op("Softmax", {model.op("Gemm", {x, model.weights({64, 10})})}));
  model.output(model.op("ArgMax", {x}));
}

void build_transformer(TestModel& model) {
  Edge* const ids = model.input(Tensor::zeros(DataType::kInt64, {2, 50}), true);
  Edge* const x =
      model.op("LayerNormalization", {model.op("Gather", {model.weights({9, 64}), ids}), model.weights({64})});
  Edge* const head_shape = model.op("Concat", {model.op("Shape", {ids}), model.ints({4, 16})}, {{"axis", 0}});
  const auto heads = [&](const Shape& order) {
    Edge* const projected = model.op("MatMul", {x, model.weights({64, 64})});
    return model.op("Transpose", {model.op("Reshape", {projected, head_shape})}, {{"perm", order}});
  };
  Edge* const mask =
      model.op("Unsqueeze", {model.cast(model.op("Equal", {ids, ids}), DataType::kFloat32), model.ints({1, 2})});
  Edge* const scores = model.op("Add", {model.op("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})}), mask});
  model.output(model.op("Gelu", {model.op("MatMul", {model.op("Softmax", {scores}), heads({0, 2, 1, 3})})}));
  model.output(model.op("LSTM", {x, model.weights({1, 32, 64}), model.weights({1, 32, 8})}, {{"hidden_size", 8}}));
}

TEST(Allocation, AWarmContextWithBoundOutputsMakesNone) {
  for (const auto build : {build_convolutional, build_transformer}) {
    TestModel model;
    build(model);
    const std::vector<Value> expected = model.reference();
    for (const Optimization level : {Optimization::kNone, Optimization::kAll}) {
      const Engine engine = model.compile({.threads = 3, .optimization = level});
      ExecutionContext context(engine);
      std::vector<Tensor> outputs;
      for (size_t i = 0; i < expected.size(); ++i) {
        outputs.push_back(Tensor::empty(expected[i].tensor().type(), expected[i].tensor().shape()));
        context.bind_output(engine.outputs()[i].name, outputs.back());
      }
      const auto allocations_of_a_run = [&] {
        const int64_t before = allocations;
        for (const auto& [name, value] : model.inputs()) context.set_input(name, value);
        context.run();
        return allocations - before;
      };
      EXPECT_GT(allocations_of_a_run(), 0);
      EXPECT_EQ(allocations_of_a_run(), 0);
      EXPECT_EQ(allocations_of_a_run(), 0);
      for (size_t i = 0; i < outputs.size(); ++i) EXPECT_TRUE(is_close(outputs[i], expected[i].tensor(), 1e-4));
    }
  }
}

}  // namespace
}  // namespace ferrule
