// Stream and DeviceBuffer.
#include <nanobind/stl/string_view.h>

#include "bindings.h"

namespace ferrule::python {
namespace {

// A stream's work may need the GIL, so nothing waits for it while holding that.
class PythonStream {
 public:
  explicit PythonStream(Stream stream) : stream_(std::make_unique<Stream>(std::move(stream))) {}
  PythonStream(const PythonStream&) = delete;
  PythonStream& operator=(const PythonStream&) = delete;
  ~PythonStream() {
    if (is_exiting()) {
      // Work that needs the GIL would never end. It is abandoned, with the arrays that it may still write to.
      [[maybe_unused]] const Stream* const abandoned = stream_.release();
      used_.release();
      return;
    }
    const GilReleased unlocked;
    stream_.reset();
  }

  const Stream& stream() const { return *stream_; }
  void hold(nb::handle used) { used_.append(used); }

  void synchronize() {
    const nb::list done = std::exchange(used_, nb::list());
    const GilReleased unlocked;
    stream_->synchronize();
  }

 private:
  nb::list used_;
  std::unique_ptr<Stream> stream_;
};

nb::object default_stream(Device device) {
  const auto streams = nb::cast<nb::dict>(nb::type<PythonStream>().attr("_defaults"));
  const nb::object name = to_str(device.name());
  if (!streams.contains(name))
    streams[name] = nb::cast(new PythonStream(Stream::default_stream(device)), nb::rv_policy::take_ownership);
  return streams[name];
}

// Without a stream, a copy is waited for.
template <class Copy>
void copy_through(const DeviceBuffer& buffer, nb::handle stream, nb::handle used, Copy copy) {
  const Stream chosen = stream_from(stream, buffer.device(), stream.is_none() ? nb::none() : used);
  const GilReleased unlocked;
  copy(chosen);
  if (stream.is_none()) chosen.synchronize();
}

void copy_from_host(const DeviceBuffer& buffer, nb::handle array, nb::handle stream) {
  InputReader reader;
  const Tensor source = reader.read_tensor(array, DataType::kUndefined);
  check(source.type() != DataType::kString, "strings cannot be copied to a buffer");
  copy_through(buffer, stream, nb::none(), [&](const Stream& chosen) {
    buffer.copy_from_host({static_cast<const std::byte*>(source.data()), source.byte_size()}, chosen);
  });
}

void copy_to_host(const DeviceBuffer& buffer, nb::handle array, nb::handle stream) {
  Tensor target = writable_tensor(array);
  copy_through(buffer, stream, array, [&](const Stream& chosen) {
    buffer.copy_to_host({static_cast<std::byte*>(target.mutable_data()), target.byte_size()}, chosen);
  });
}

}  // namespace

Stream stream_from(nb::handle stream, Device device, nb::handle used) {
  const nb::object chosen = stream.is_none() ? default_stream(device) : nb::borrow(stream);
  check(nb::isinstance<PythonStream>(chosen), "stream must be a ferrule.Stream");
  auto& wrapper = nb::cast<PythonStream&>(chosen);
  if (!used.is_none()) wrapper.hold(used);
  return wrapper.stream();
}

void define_streams(nb::module_& module) {
  module.def(
      "available_devices",
      [] {
        nb::list names;
        for (const Device device : available_devices()) names.append(device.name());
        return names;
      },
      "The names of the devices that can be used, the CPU first.");

  nb::class_<PythonStream>(module, "Stream", "Work that a device does in order, while the caller goes on.")
      .def(
          "__init__",
          [](PythonStream* self, std::string_view device) { new (self) PythonStream(Stream(Device(device))); },
          "device"_a = "cpu")
      .def_static(
          "default", [](std::string_view device) { return default_stream(Device(device)); }, "device"_a = "cpu",
          "The stream that each device has from the start.")
      .def_static(
          "from_native",
          [](std::string_view device, uintptr_t handle) {
            return new PythonStream(Stream::from_native(Device(device), reinterpret_cast<void*>(handle)));
          },
          "device"_a, "handle"_a, "A stream that the caller owns and keeps alive, such as PyTorch's `cuda_stream`.")
      .def_prop_ro(
          "native_handle",
          [](const PythonStream& self) { return reinterpret_cast<uintptr_t>(self.stream().native_handle()); },
          "The `cudaStream_t`, or 0 on the CPU.")
      .def_prop_ro(
          "device", [](const PythonStream& self) { return self.stream().device().name(); },
          "The name of the device that does the work.")
      .def("synchronize", &PythonStream::synchronize,
           "Waits for all work so far, and raises the first error since the last call.")
      .attr("_defaults") = nb::dict();

  nb::class_<DeviceBuffer>(module, "DeviceBuffer", "Uninitialized memory on a device.")
      .def(
          "__init__",
          [](DeviceBuffer* self, size_t bytes, std::string_view device) {
            new (self) DeviceBuffer(bytes, Device(device));
          },
          "nbytes"_a, "device"_a = "cpu")
      .def_prop_ro(
          "device", [](const DeviceBuffer& self) { return self.device().name(); }, "The name of the device.")
      .def_prop_ro("nbytes", &DeviceBuffer::size, "The size in bytes.")
      .def_prop_ro(
          "address", [](const DeviceBuffer& self) { return reinterpret_cast<uintptr_t>(self.data()); },
          "Where the memory starts, on its device.")
      .def("copy_from_host", copy_from_host, "array"_a, "stream"_a = nb::none(),
           "Copies an array in. The array may be changed as soon as this returns.")
      .def("copy_to_host", copy_to_host, "array"_a, "stream"_a = nb::none(),
           "Fills an array: at once, or by the time that `stream` is synchronized.");
}

}  // namespace ferrule::python
