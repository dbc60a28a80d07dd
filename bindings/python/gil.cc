#include "gil.h"

#include <chrono>
#include <thread>

namespace ferrule::python {
namespace {

[[noreturn]] void sleep_for_ever() {
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}

// Python's C functions throw nothing, so what is caught is the unwinding that ends the thread.
template <class Call>
auto unless_ended(const Call& call) {
  try {
    return call();
  } catch (...) {
    sleep_for_ever();
  }
}

PyGILState_STATE take_gil() {
  if (!nanobind::is_alive()) sleep_for_ever();
  return unless_ended([] { return PyGILState_Ensure(); });
}

}  // namespace

bool holds_gil() {
#ifdef Py_LIMITED_API
  return PyThreadState_GetDict() != nullptr;  // From 3.12 on, a thread has a state only while it holds the GIL.
#else
  return PyGILState_Check() != 0;
#endif
}

GilReleased::GilReleased() : state_(PyEval_SaveThread()) {}

GilReleased::~GilReleased() {
  unless_ended([this] { PyEval_RestoreThread(state_); });
}

GilHeld::GilHeld() : state_(take_gil()) {}

GilHeld::~GilHeld() {
  // NumPy and finalizers may leave the GIL too, and the thread may have been ended there.
  if (is_exiting() && (!nanobind::is_alive() || !holds_gil())) sleep_for_ever();
  unless_ended([this] { PyGILState_Release(state_); });
}

nanobind::object call_python(nanobind::handle function, const nanobind::tuple& arguments) {
  PyObject* const result = unless_ended([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal(result);
}

}  // namespace ferrule::python
