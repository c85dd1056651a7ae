#pragma once

#include <span>

#include <torch/csrc/autograd/python_variable.h>

// Tests of Python objects that run no Python code.
namespace braze::python {

inline bool is_tensor(PyObject* object) {
  return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(THPVariableClass));
}

/// A tuple or a list, of no subclass.
inline bool is_sequence(PyObject* object) { return PyTuple_CheckExact(object) || PyList_CheckExact(object); }

inline std::span<PyObject*> items_of(PyObject* tuple_or_list) {
  return {PySequence_Fast_ITEMS(tuple_or_list), static_cast<size_t>(PySequence_Fast_GET_SIZE(tuple_or_list))};
}

}  // namespace braze::python
