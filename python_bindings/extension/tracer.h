#pragma once

#include <pybind11/pybind11.h>

namespace braze::python {

/// Keeps the Python code that this thread runs meanwhile out of its trace.
class Untraced {
 public:
  Untraced();
  Untraced(const Untraced&) = delete;
  Untraced& operator=(const Untraced&) = delete;
  ~Untraced();
};

/// Adds `trace`, which notes what each instruction of a call looks at.
void define_tracer(pybind11::module_& module);

}  // namespace braze::python
