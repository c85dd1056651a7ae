#pragma once

#include "python_bindings/extension/function.h"

namespace braze::python {

/// Replays the call if it can. See _C.pyi for what it returns.
pybind11::object attempt(const Function& function, pybind11::handle watch, pybind11::handle body,
                         pybind11::handle arguments);

/// Adds Attempt, Guards and the functions that deriving guards needs.
void define_attempts(pybind11::module_& module);

}  // namespace braze::python
