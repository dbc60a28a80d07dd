// Taking and leaving the GIL. Python ends a thread that asks for the GIL during exit by unwinding its stack, which
// aborts the process at the first destructor. Here such a thread sleeps instead, until the process is gone.
#pragma once

#include <nanobind/nanobind.h>

namespace ferrule::python {

bool holds_gil();

/// Lets other threads run Python while it lives.
class GilReleased {
 public:
  GilReleased();
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased();

 private:
  PyThreadState* state_;
};

/// Lets any thread run Python while it lives.
class GilHeld {
 public:
  GilHeld();
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld();

 private:
  PyGILState_STATE state_;
};

/// From then on only the exiting thread gets the GIL, so it must not wait for any other.
inline bool is_exiting() { return Py_IsInitialized() == 0; }

/// Calls Python code, which leaves and takes the GIL as it likes.
nanobind::object call_python(nanobind::handle function, const nanobind::tuple& arguments);

}  // namespace ferrule::python
