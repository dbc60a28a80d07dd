#include "support/test_device.h"

#include <thread>

#include "backend/backend.h"
#include "core/host_queue.h"
#include "ops/interpreter.h"

namespace ferrule {
namespace {

// Touching an address with this bit set crashes.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 54;

template <class T>
T* flipped(T* address) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(address) ^ kDeviceBit);  // NOLINT(performance-no-int-to-ptr)
}

class TestQueue final : public HostQueue {
 public:
  void launch(std::function<void()> kernel) {
    submit([kernel = std::move(kernel)] {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      kernel();
    });
  }

  void copy(Direction direction, void* target, const void* source, size_t bytes) override {
    test_uploads += direction == Direction::kToDevice ? 1 : 0;
    test_downloads += direction == Direction::kToHost ? 1 : 0;
    launch([] {});
    HostQueue::copy(direction, direction == Direction::kToHost ? target : flipped(target),
                    direction == Direction::kToDevice ? source : flipped(source), bytes);
  }

  void keep_alive(const std::shared_ptr<const void>& /*memory*/) override {}
};

Tensor host_side(const Frame& frame, const View& view) {
  if (view.size() == 0) return Tensor::empty(view.type, view.shape);
  return Tensor::borrow(view.type, view.shape, flipped(frame.at<std::byte>(view.address)), view.strides);
}

bool bind_arithmetic(Binder& binder) {
  if (binder.operation().is("MatMul") && binder.input(0).rank() < 2) return false;
  Work work{.kernel = "test kernel"};
  for (size_t i = 0; i < binder.num_inputs(); ++i) work.reads.push_back(binder.contiguous(binder.input(i)));
  work.writes = {binder.allocate_output()};
  binder.emit(work, [work, &operation = binder.operation()](const Frame& frame) {
    std::vector<Value> inputs;
    inputs.reserve(work.reads.size());
    for (const View& view : work.reads) inputs.emplace_back(host_side(frame, view));
    dynamic_cast<TestQueue&>(*frame.queue)
        .launch([&operation, inputs, output = Value(host_side(frame, work.writes[0]))]() mutable {
          Interpreter environment;
          KernelContext::run_kernel(operation, inputs, {&output, 1}, environment);
        });
  });
  return true;
}

class TestBackend final : public Backend {
 public:
  explicit TestBackend(Device device) : device_(device) {}

  Device device() const override { return device_; }
  bool supports(const Node& node) const override { return is_arithmetic(node) || lower_layout_operator(node); }

  std::unique_ptr<Kernel> lower(const Node& node) override {
    return is_arithmetic(node) ? make_kernel(bind_arithmetic) : lower_layout_operator(node);
  }

  void copy(Binder& binder, const View& source, const View& target) const override {
    binder.emit({.kernel = "test copy", .reads = {source}, .writes = {target}}, [=](const Frame& frame) {
      dynamic_cast<TestQueue&>(*frame.queue)
          .launch([from = host_side(frame, source), to = host_side(frame, target)]() mutable {
            copy_strided(to.shape(), element_size(to.type()), from.data(), from.strides(), to.mutable_data(),
                         to.strides());
          });
    });
  }

 private:
  bool is_arithmetic(const Node& node) const {
    return node.is("Add") || node.is("Mul") || node.is("Relu") || (node.is("MatMul") && device_.name() == "test");
  }

  Device device_;
};

class TestDriver final : public Accelerator {
 public:
  using Accelerator::Accelerator;

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    const auto buffer = std::make_shared<Buffer>(bytes);
    return {flipped(buffer->data()), [this, buffer](std::byte*) { wait_for_all(); }};
  }

  std::shared_ptr<Queue> make_queue() override {
    const auto queue = std::make_shared<TestQueue>();
    const std::scoped_lock lock(mutex_);
    std::erase_if(queues_, [](const auto& other) { return other.expired(); });
    queues_.push_back(queue);
    return queue;
  }

  std::unique_ptr<Backend> make_backend(const AcceleratorOptions& /*options*/) override {
    return std::make_unique<TestBackend>(Device(name()));
  }

 private:
  void wait_for_all() {
    const std::scoped_lock lock(mutex_);
    for (const std::weak_ptr<TestQueue>& queue : queues_) {
      if (const auto alive = queue.lock()) alive->wait();
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<TestQueue>> queues_;
};

}  // namespace

Device test_device() {
  static const Device device = DeviceDriver::add(std::make_unique<TestDriver>("test"));
  return device;
}

Device other_test_device() {
  static const Device device = DeviceDriver::add(std::make_unique<TestDriver>("other"));
  return device;
}

}  // namespace ferrule
