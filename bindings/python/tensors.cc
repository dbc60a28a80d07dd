// The class under the package's Tensor, and autograd.
#include "cuda/gpu_driver.h"
#include "dlpack.h"
#include "ops/standard/random.h"
#include "tensor_casters.h"
#include "train/step_trace.h"

namespace ferrule::python {
namespace {

nb::handle tensor_class;  // It lives as long as the interpreter.

nb::object to_numpy(const Tensor& tensor) {
  train::prepare_to_read(tensor);
  const auto owner = std::make_shared<Tensor>(train::bare(tensor).to(Device()).contiguous());
  // Borrowed, so that looking at the elements does not count as overwriting them.
  return to_python(Tensor::borrow(owner->type(), owner->shape(), const_cast<void*>(owner->data()), {}, owner));
}

// A step that is being traced records a copy only if its source has an autograd slot.
Tensor to_be_copied(Tensor tensor) {
  if (train::StepTrace::active()) train::ensure_slot(tensor);
  return tensor;
}

nb::object register_hook(const PythonTensor& self, nb::handle hook) {
  const auto call = [held = share(hook)](const Tensor& gradient) {
    const GilHeld locked;
    Tensor replacement;
    check(nb::try_cast(call_python(*held, nb::make_tuple(wrap(gradient))), replacement),
          "a hook must return a Tensor or None");
    return replacement;
  };
  return nb::cpp_function([remove = self.tensor.register_hook(call)] { remove(); });
}

void define_class(nb::module_& module) {
  using Self = PythonTensor;
  nb::class_<Self>(module, "Tensor")
      .def(nb::init<Tensor>())
      .def_prop_ro(
          "shape", [](const Self& self) { return to_tuple(self.tensor.shape()); }, "The size of each axis.")
      .def_prop_ro(
          "ndim", [](const Self& self) { return self.tensor.rank(); }, "The number of axes.")
      .def_prop_ro(
          "dtype", [](const Self& self) { return to_dtype(self.tensor.type()); }, "The NumPy type of the elements.")
      .def_prop_ro(
          "device", [](const Self& self) { return self.tensor.device().name(); },
          "The name of the device that holds the elements.")
      .def_prop_ro(
          "is_leaf",
          [](const Self& self) { return !train::slot_of(self.tensor) || !train::slot_of(self.tensor)->producer; },
          "Whether it has no history, so that its gradient is kept in `grad`.")
      .def_prop_rw(
          "requires_grad", [](const Self& self) { return self.tensor.requires_grad(); },
          [](Self& self, bool on) { self.tensor.set_requires_grad(on); }, "Whether gradients are computed for it.")
      .def_prop_rw(
          "grad", [](const Self& self) { return self.tensor.grad(); },
          [](const Self& self, const Tensor& gradient) { self.tensor.set_grad(gradient); }, nb::arg().none(),
          "The sum of the gradients that `backward` has found for it, or None.")
      .def(
          "numel", [](const Self& self) { return self.tensor.size(); }, "The number of elements.")
      .def(
          "is_contiguous", [](const Self& self) { return self.tensor.is_contiguous(); },
          "Whether the elements lie in row-major order, without gaps.")
      .def(
          "data_ptr", [](const Self& self) { return reinterpret_cast<uintptr_t>(self.tensor.data()); },
          "The address of the first element.")
      .def(
          "numpy", [](const Self& self) { return to_numpy(self.tensor); },
          "The elements as an array, which shares the memory of a contiguous tensor on the CPU.")
      .def("_text",
           [](const Self& self) {
             if (train::StepTrace::active()) train::refuse_to_read_if_traced(self.tensor);
             return to_string(train::bare(self.tensor));
           })
      .def("_register_hook", register_hook)
      .def("_become", [](Self& self, const Tensor& other) { self.tensor = other; });
}

}  // namespace

nb::object wrap(Tensor tensor) {
  if (!train::is_defined(tensor)) return nb::none();
  nb::object object = nb::inst_alloc(tensor_class);
  new (nb::inst_ptr<PythonTensor>(object)) PythonTensor{std::move(tensor)};
  nb::inst_mark_ready(object);
  return object;
}

TensorFunction function_from(nb::handle function) {
  return [function](const Tensors& inputs) { return nb::cast<Tensors>(call_python(function, nb::make_tuple(inputs))); };
}

void define_tensors(nb::module_& module, nb::module_& eager) {
  define_class(module);
  eager.def("set_tensor_class", [](nb::handle type) { tensor_class = type.inc_ref(); });
  eager.def("copy_of", [](nb::handle array) { return InputReader().read_tensor(array, DataType::kUndefined).clone(); });
  eager.def("from_numpy", writable_tensor);
  eager.def("bfloat16_bits_of", bfloat16_bits_of);
  eager.def("bfloat16_capsule_of", bfloat16_capsule_of);
  eager.def("seed_operators", seed_random_operators);
  eager.def("at_address", [](std::string_view device, nb::handle dtype, nb::handle shape, uintptr_t address) {
    return Tensor::borrow_on(Device(device), from_dtype(dtype), from_sizes(shape), reinterpret_cast<void*>(address));
  });
  eager.def("wait_for_device",
            [](std::string_view name) { without_gil([&] { cuda::wait_for_device(Device(name)); }); });
  eager.def("from_cuda_dlpack", from_cuda_dlpack);
  eager.def("to_cuda_dlpack", [](const Tensor& x, intptr_t stream) { return to_cuda_dlpack(train::bare(x), stream); });
  eager.def("detach", [](const Tensor& x) { return x.detach(); });
  eager.def("clone", [](const Tensor& x) { return to_be_copied(x).clone(); });
  eager.def("contiguous", [](const Tensor& x) {
    return train::StepTrace::active() && train::StepTrace::active()->has(x) ? x : to_be_copied(x).contiguous();
  });
  eager.def("to", [](const Tensor& x, std::string_view device) { return x.to(Device(device)); });
  eager.def("assign", assign);

  eager.def("is_grad_enabled", is_grad_enabled);
  eager.def("set_grad_enabled", set_grad_enabled);
  define(
      eager, "backward",
      +[](const Tensor& x, const Tensor& gradient, bool retain, bool create) { x.backward(gradient, retain, create); });
  eager.def("grad", [](const Tensors& outputs, const Tensors& inputs, Tensors gradients, bool retain, bool create,
                       bool allow_unused) {
    return grad(outputs, inputs, {std::move(gradients), retain, create, allow_unused});
  });
  eager.def("gradcheck",
            [](nb::handle function, const Tensors& inputs, bool twice, double eps, double atol, double rtol) {
              (twice ? gradgradcheck : gradcheck)(function_from(function), inputs, {eps, atol, rtol});
            });
}

}  // namespace ferrule::python
