#include "dlpack.h"

#include <nanobind/ndarray.h>

#include <array>

#include "core/check.h"
#include "core/device_driver.h"
#include "core/strided.h"
#include "cuda/gpu_driver.h"
#include "cuda/load_plugin.h"
#include "gil.h"
#include "tensor_casters.h"

namespace ferrule::python {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;

struct KnownType {
  DataType type;
  Code code;

  nb::dlpack::dtype dtype() const {
    return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * element_size(type)), 1};
  }
};

constexpr auto kKnownTypes = std::to_array<KnownType>({
    {DataType::kFloat32, Code::Float},
    {DataType::kFloat16, Code::Float},
    {DataType::kFloat64, Code::Float},
    {DataType::kBFloat16, Code::Bfloat},
    {DataType::kBool, Code::Bool},
    {DataType::kInt8, Code::Int},
    {DataType::kInt16, Code::Int},
    {DataType::kInt32, Code::Int},
    {DataType::kInt64, Code::Int},
    {DataType::kUInt8, Code::UInt},
    {DataType::kUInt16, Code::UInt},
    {DataType::kUInt32, Code::UInt},
    {DataType::kUInt64, Code::UInt},
});

template <class... Framework, class Array>
nb::ndarray<Framework...> retyped(const Array& array, nb::dlpack::dtype type) {
  const nb::capsule owner(new Array(array), [](void* held) noexcept { delete static_cast<Array*>(held); });
  const std::vector<size_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  return {const_cast<void*>(array.data()), shape.size(), shape.data(), owner, array.stride_ptr(), type,
          nb::device::cpu::value};
}

void wait_for_default_stream(Device device) {
  const GilReleased unlocked;
  Stream::default_stream(device).synchronize();
}

// DLPack's numbers for streams that are not handles.
constexpr intptr_t kNoStream = -1;
constexpr intptr_t kLegacyStream = 1;
constexpr intptr_t kPerThreadStream = 2;

// Either library reuses memory as soon as it is given back, and knows nothing of the work that the other has queued.
template <class Wait>
void before_giving_back(Wait wait) noexcept {
  try {
    if (nb::is_alive()) wait();
  } catch (const std::exception&) {
    return;  // Such CUDA errors are sticky, so the next call reports them.
  }
}

struct Borrowed {
  explicit Borrowed(Device on) : device(on) {}
  ~Borrowed() {
    before_giving_back([&] { cuda::wait_for_all_streams(device); });
  }

  Device device;
  nb::ndarray<> array;
};

struct Lent {
  ~Lent() {
    if (stream == kNoStream) return;
    before_giving_back([&] { Stream::from_native(tensor.device(), reinterpret_cast<void*>(stream)).synchronize(); });
  }

  Tensor tensor;
  intptr_t stream;
};

}  // namespace

bool is_on_cuda(nb::handle object) {
  const nb::object content = nb::getattr(object, "_ferrule_content", object);
  return nb::hasattr(content, "__dlpack_device__") &&
         nb::cast<int>(nb::int_(content.attr("__dlpack_device__")()[0])) == nb::device::cuda::value;
}

nb::object bfloat16_bits_of(nb::handle object) {
  const auto array = nb::cast<nb::ndarray<nb::ro, nb::device::cpu>>(object, /*convert=*/false);
  if (array.dtype().code != static_cast<uint8_t>(Code::Bfloat)) return nb::none();
  return nb::cast(retyped<nb::numpy>(array, nb::dtype<uint16_t>()));
}

nb::object bfloat16_capsule_of(nb::handle bits) {
  const auto array = nb::cast<nb::ndarray<nb::ro, nb::device::cpu>>(bits, /*convert=*/false);
  return nb::cast(retyped<>(array, KnownType{DataType::kBFloat16, Code::Bfloat}.dtype()));
}

Tensor tensor_on_gpu(nb::handle object) {
  const nb::object content = nb::getattr(object, "_ferrule_content", object);
  PythonTensor* own = nullptr;
  return nb::try_cast(content, own, /*convert=*/false) ? own->tensor.detach() : from_cuda_dlpack(content);
}

Tensor from_cuda_dlpack(nb::handle object) {
  const auto ordinal = nb::cast<int>(nb::int_(object.attr("__dlpack_device__")()[1]));
  const auto loan = std::make_shared<Borrowed>(Device(cuda_name(ordinal)));
  const auto stream = reinterpret_cast<uintptr_t>(Stream::default_stream(loan->device).native_handle());
  const nb::ndarray<>& array = loan->array =
      nb::cast<nb::ndarray<>>(object.attr("__dlpack__")(nb::arg("stream") = stream));
  const auto* const known = std::ranges::find(kKnownTypes, array.dtype(), &KnownType::dtype);
  check(known != kKnownTypes.end(), "a tensor on the GPU must hold real numbers or bools");
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  check(array.size() == 0 || is_row_major(shape, Strides(array.stride_ptr(), array.stride_ptr() + array.ndim())),
        "a tensor on the GPU must be contiguous");
  wait_for_default_stream(loan->device);
  return Tensor::borrow_on(loan->device, known->type, shape, array.data(), loan);
}

nb::object to_cuda_dlpack(const Tensor& tensor, intptr_t stream) {
  const auto* const known = std::ranges::find(kKnownTypes, tensor.type(), &KnownType::type);
  check(known != kKnownTypes.end(), "DLPack has no type for {}", tensor.type());
  wait_for_default_stream(tensor.device());
  // The legacy stream waits for those of all threads.
  const nb::capsule owner(new Lent{tensor, stream == kPerThreadStream ? kLegacyStream : stream},
                          [](void* held) noexcept { delete static_cast<Lent*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::cast(nb::ndarray<>(const_cast<void*>(tensor.data()), shape.size(), shape.data(), owner,
                                tensor.strides().data(), known->dtype(), nb::device::cuda::value,
                                cuda_ordinal(tensor.device().name()).value_or(0)));
}

}  // namespace ferrule::python
