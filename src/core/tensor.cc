#include "ferrule/tensor.h"

#include <atomic>
#include <cstring>
#include <forward_list>

#include "core/check.h"
#include "core/device_driver.h"
#include "core/strided.h"
#include "core/tensor_internals.h"

namespace ferrule {
namespace {

Tensor copy_on(Device device, const Tensor& source) {
  const auto default_queue = [](Device owner) -> Queue& { return *DeviceDriver::of(owner).default_queue(); };
  Tensor copy = Tensor::empty(source.type(), source.shape(), device);
  copy_elements(source, copy, default_queue);
  if (!device.is_cpu()) default_queue(device).synchronize();
  return copy;
}

Tensor recorded_as_copy(const Tensor& source, Tensor copy) {
  if (const std::shared_ptr<GradientSlot>& slot = TensorInternals::gradient_slot(source)) {
    TensorInternals::gradient_slot(copy).reset();
    slot->record_copy(source, copy);
  }
  return copy;
}

}  // namespace

struct Tensor::Storage {
  Buffer buffer;
  std::shared_ptr<const void> foreign_owner;
  std::forward_list<std::string> texts;  // A list, because the elements point into these.
  std::atomic<uint64_t> version{0};
};

Tensor::Tensor(DataType type, Shape shape) : shape_(std::move(shape)), size_(element_count(shape_)), type_(type) {
  check(element_size(type) > 0, "a tensor needs an element type");
  checked_multiply(size_, static_cast<int64_t>(element_size(type)));
  strides_ = row_major_strides(shape_);
}

Tensor Tensor::empty(DataType type, Shape shape, Device device) {
  Tensor tensor(type, std::move(shape));
  if (!device.is_cpu()) {
    const std::shared_ptr<std::byte> memory = DeviceDriver::of(device).allocate(tensor.byte_size());
    return borrow_on(device, type, tensor.shape_, memory.get(), memory);
  }
  tensor.storage_ = std::make_shared<Storage>();
  tensor.storage_->buffer = Buffer(tensor.byte_size());
  tensor.data_ = tensor.storage_->buffer.data();
  if (type == DataType::kString) {
    std::uninitialized_value_construct_n(static_cast<std::string_view*>(tensor.data_), tensor.size_);
  }
  return tensor;
}

Tensor Tensor::zeros(DataType type, Shape shape) {
  Tensor tensor = empty(type, std::move(shape));
  std::memset(tensor.data_, 0, tensor.byte_size());
  return tensor;
}

Tensor Tensor::copy_of(DataType type, Shape shape, const void* values, size_t count) {
  const int64_t needed = element_count(shape);
  check(static_cast<size_t>(needed) == count, "the shape {} needs {} values, but {} were given", shape, needed, count);
  Tensor tensor = empty(type, std::move(shape));
  if (count > 0) std::memcpy(tensor.data_, values, tensor.byte_size());
  TensorInternals::own_strings(tensor);
  return tensor;
}

Tensor Tensor::of(Shape shape, const std::vector<std::string>& values) {
  return of(std::move(shape), std::vector<std::string_view>(values.begin(), values.end()));
}

Tensor Tensor::borrow(DataType type, Shape shape, void* data, Strides strides, std::shared_ptr<const void> owner) {
  Tensor tensor(type, std::move(shape));
  check(data != nullptr || tensor.size_ == 0, "cannot borrow a null pointer for a tensor of shape {}", tensor.shape_);
  const size_t alignment =
      type == DataType::kComplex64 ? alignof(float) : std::min(element_size(type), alignof(double));
  check(reinterpret_cast<uintptr_t>(data) % alignment == 0, "memory for {} must be aligned to {} bytes", type,
        alignment);
  tensor.data_ = data;
  if (!strides.empty()) {
    check(strides.size() == tensor.shape_.size(), "the strides {} do not fit the shape {}", strides, tensor.shape_);
    tensor.contiguous_ = is_row_major(tensor.shape_, strides);
    if (!tensor.contiguous_) tensor.strides_ = std::move(strides);
  }
  if (owner) {
    tensor.storage_ = std::make_shared<Storage>();
    tensor.storage_->foreign_owner = std::move(owner);
  }
  return tensor;
}

Tensor Tensor::borrow_on(Device device, DataType type, Shape shape, void* data, std::shared_ptr<const void> owner) {
  check(device.is_cpu() || type != DataType::kString, "strings cannot be on the device '{}'", device.name());
  Tensor tensor = borrow(type, std::move(shape), data, {}, std::move(owner));
  tensor.device_ = device;
  return tensor;
}

int64_t Tensor::dim(int64_t axis) const { return shape_[normalize_axis(axis, shape_.size())]; }

void Tensor::require_flat(DataType type) const {
  check(type == type_, "expected a tensor of {}, but it holds {}", type, type_);
  if (!device_.is_cpu()) {
    fail(ErrorCode::kInvalidArgument, "the tensor is on the device '{}'; bring it to the CPU first", device_.name());
  }
  check(contiguous_, "the tensor's elements are not in row-major order; call contiguous() first");
}

void Tensor::set_string(int64_t index, std::string_view text) {
  const std::span<std::string_view> elements = mutable_values<std::string_view>();
  check(index >= 0 && index < size_, "index {} is out of range for {} strings", index, size_);
  check(storage_ != nullptr, "a borrowed tensor cannot store strings");
  elements[index] = storage_->texts.emplace_front(text);
}

void* Tensor::mutable_data() {
  if (storage_) storage_->version.fetch_add(1, std::memory_order_relaxed);
  return data_;
}

uint64_t Tensor::version() const { return storage_ ? storage_->version.load(std::memory_order_relaxed) : 0; }

Tensor Tensor::reshaped(Shape shape) const {
  check(element_count(shape) == size_, "cannot reshape {} to {}", shape_, shape);
  Tensor result = contiguous();
  result.strides_ = row_major_strides(shape);
  result.shape_ = std::move(shape);
  return recorded_as_copy(*this, std::move(result));
}

Tensor Tensor::contiguous() const { return contiguous_ ? *this : clone(); }

Tensor Tensor::to(Device device) const {
  return device == device_ ? *this : recorded_as_copy(*this, copy_on(device, contiguous()));
}

Tensor Tensor::clone() const {
  if (!device_.is_cpu()) return recorded_as_copy(*this, copy_on(device_, *this));
  Tensor copy = empty(type_, shape_);
  copy_strided(shape_, element_size(type_), data_, strides_, copy.data_, copy.strides_);
  TensorInternals::own_strings(copy);
  return recorded_as_copy(*this, std::move(copy));
}

Tensor TensorInternals::view(const Tensor& tensor, Shape shape, Strides strides, int64_t offset) {
  Tensor result(tensor.type_, std::move(shape));
  result.data_ = static_cast<std::byte*>(tensor.data_) + offset;
  result.storage_ = tensor.storage_;
  result.device_ = tensor.device_;
  result.contiguous_ = is_row_major(result.shape_, strides);
  if (!result.contiguous_) result.strides_ = std::move(strides);
  return result;
}

Tensor TensorInternals::adopt(DataType type, Shape shape, Buffer buffer) {
  Tensor tensor(type, std::move(shape));
  if (buffer.size() < tensor.byte_size()) fail(ErrorCode::kInternal, "a buffer is too small for its tensor");
  tensor.data_ = buffer.data();
  tensor.storage_ = std::make_shared<Tensor::Storage>();
  tensor.storage_->buffer = std::move(buffer);
  return tensor;
}

Tensor TensorInternals::without_elements(DataType type, Shape shape) {
  alignas(std::max_align_t) static std::byte nowhere;
  return Tensor::borrow(type, std::move(shape), &nowhere);
}

void TensorInternals::own_strings(Tensor& tensor) {
  if (tensor.type_ != DataType::kString) return;
  const std::span<std::string_view> elements = tensor.mutable_values<std::string_view>();
  size_t total = 0;
  for (const std::string_view element : elements) total += element.size();
  std::forward_list<std::string> texts(1, std::string(total, '\0'));
  char* next = texts.front().data();
  for (std::string_view& element : elements) {
    std::ranges::copy(element, next);
    element = {next, element.size()};
    next += element.size();
  }
  tensor.storage_->texts = std::move(texts);
}

bool TensorInternals::is_sole_owner(const Tensor& tensor) {
  return tensor.storage_.use_count() == 1 && !tensor.storage_->foreign_owner;
}

}  // namespace ferrule
