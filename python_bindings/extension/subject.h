#pragma once

#include <pybind11/pybind11.h>

namespace braze::python {

/// Adds export, load, compare and profile.
void define_subject_functions(pybind11::module_& module);

}  // namespace braze::python
