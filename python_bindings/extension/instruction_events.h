#pragma once

#include <pybind11/pybind11.h>

namespace braze::python {

/// While it lives, this thread's trace function gets an event before each instruction of the frames it asks
/// for, and maybe of others.
///
/// From Python 3.12 they come from `sys.monitoring`, as `f_trace_opcodes` is not safe there: 3.12 can call a
/// thread's null trace function, and later ones let another thread in the same code turn the events off.
class InstructionEvents {
 public:
  /// `trace_function` must be the same for all.
  explicit InstructionEvents(Py_tracefunc trace_function);
  InstructionEvents(const InstructionEvents&) = delete;
  InstructionEvents& operator=(const InstructionEvents&) = delete;
  ~InstructionEvents();

  /// Returns false if they cannot come, because other tools have taken all of `sys.monitoring`.
  static bool ask_for(pybind11::handle frame);
};

}  // namespace braze::python
