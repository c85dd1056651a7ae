#pragma once

#include <optional>
#include <pybind11/pybind11.h>

#include <braze/internal/flat.h>

#include "python_bindings/extension/objects.h"

// Python's integers and floats, as a tape takes them.
namespace braze::python {

namespace py = pybind11;

/// For an int of up to 53 bits, a float, or NumPy's float64. Runs no Python code.
std::optional<internal::HostNumber> number_in(PyObject* object);
/// The same but for NumPy's, which object_for() cannot make.
inline bool is_plain_number(PyObject* object) {
  return PyFloat_CheckExact(object) || (PyLong_CheckExact(object) && number_in(object));
}
py::object object_for(internal::HostNumber number);

/// An equal number that nothing else holds, even for the small integers that Python shares.
py::object fresh_copy(py::handle number);

/// Whether both are numbers of one type, or tuples or lists of such.
bool has_numbers_like(PyObject* found, PyObject* example);

}  // namespace braze::python
