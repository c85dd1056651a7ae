#include "python_bindings/extension/interpreter.h"

#include <torch/csrc/Storage.h>
#include <torch/csrc/utils/pybind.h>

#include "frontend/support/interpreter.h"
#include "python_bindings/extension/tracer.h"

namespace braze::python {
namespace {

namespace py = pybind11;

struct Unlocked {
  PyThreadState* thread = PyEval_SaveThread();
  /// Kernels that are written in Python belong to the program, so a replay runs them too.
  Untraced untraced;
};

void* unlock() { return Py_IsInitialized() != 0 && PyGILState_Check() != 0 ? new Unlocked() : nullptr; }

void relock(void* state) {
  const std::unique_ptr<Unlocked> unlocked(static_cast<Unlocked*>(state));
  PyEval_RestoreThread(unlocked->thread);
}

/// Calls a function of braze._frames.
template <typename Result>
Result ask_frames(const char* function) {
  if (Py_IsInitialized() == 0) return {};
  const py::gil_scoped_acquire gil;
  const py::error_scope keep_pending_error;
  const Untraced untraced;
  try {
    return py::module_::import("braze._frames").attr(function)().cast<Result>();
  } catch (const py::error_already_set& error) {
    // Ctrl-C must not get lost here.
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    return {};
  }
}

std::string user_line() { return ask_frames<std::string>("user_line"); }

bool is_in_optimizer() { return ask_frames<bool>("is_in_optimizer"); }

c10::DeleterFnPtr slice_deleter() {
  const py::object slice =
      py::module_::import("torch").attr("UntypedStorage")(1, py::arg("device") = "cpu")[py::slice(0, 1, 1)];
  return THPStorage_Unpack(slice.ptr()).data_ptr().get_deleter();
}

}  // namespace

void register_interpreter() {
  static const internal::Interpreter kPython{unlock, relock, user_line, is_in_optimizer, slice_deleter()};
  internal::set_interpreter(&kPython);
}

}  // namespace braze::python
