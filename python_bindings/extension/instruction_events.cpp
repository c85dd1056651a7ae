#include "python_bindings/extension/instruction_events.h"

namespace braze::python {
namespace {

namespace py = pybind11;

constexpr bool kUsesMonitoring = PY_VERSION_HEX >= 0x030c0000;
constexpr int kNoTool = -1;

// The GIL guards these.
Py_tracefunc receiver = nullptr;
int tool = kNoTool;
int users = 0;

PyObject* on_instruction(PyObject* /*self*/, PyObject* /*arguments*/) {
  const PyThreadState* thread = PyThreadState_Get();
  if (thread->c_tracefunc == receiver &&
      receiver(thread->c_traceobj, PyEval_GetFrame(), PyTrace_OPCODE, Py_None) != 0)
    return nullptr;
  Py_RETURN_NONE;
}

/// An import could run Python code, and so let another thread in.
py::handle monitoring() { return PySys_GetObject("monitoring"); }

py::object instruction_event() { return monitoring().attr("events").attr("INSTRUCTION"); }

void take_tool() {
  static PyMethodDef definition = {"on_instruction", on_instruction, METH_VARARGS, nullptr};
  // The other numbers are set aside for debuggers, coverage, profilers and optimizers.
  for (const int number : {4, 3}) {
    if (tool != kNoTool || !monitoring().attr("get_tool")(number).is_none()) continue;
    // Audit hooks run here. They may raise, or let another thread take the number first.
    monitoring().attr("register_callback")(
        number, instruction_event(),
        py::reinterpret_steal<py::object>(PyCFunction_New(&definition, nullptr)));
    if (tool != kNoTool) return;
    monitoring().attr("use_tool_id")(number, "braze");
    tool = number;
  }
}

}  // namespace

InstructionEvents::InstructionEvents(Py_tracefunc trace_function) {
  if (!kUsesMonitoring) return;
  receiver = trace_function;
  take_tool();
  if (tool != kNoTool) monitoring().attr("set_events")(tool, instruction_event());
  ++users;
}

InstructionEvents::~InstructionEvents() {
  if (!kUsesMonitoring || --users > 0 || tool == kNoTool) return;
  const py::error_scope keep_pending_error;
  if (PyObject* done = PyObject_CallMethod(monitoring().ptr(), "set_events", "ii", tool, 0)) {
    Py_DECREF(done);
  } else {
    PyErr_WriteUnraisable(nullptr);
  }
}

bool InstructionEvents::ask_for(py::handle frame) {
  if (kUsesMonitoring) return tool != kNoTool;
  frame.attr("f_trace_opcodes") = true;
  return true;
}

}  // namespace braze::python
