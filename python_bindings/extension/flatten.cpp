#include "python_bindings/extension/flatten.h"

#include <torch/csrc/autograd/python_variable.h>

namespace braze::python {
namespace {

// Containers can hold themselves.
constexpr int kMaxDepth = 64;
constexpr int64_t kMaxObjects = 1 << 16;

enum Kind : int8_t { kInteger, kText, kTuple, kList, kDict, kEnd };

std::span<PyObject*> items_of(PyObject* tuple_or_list) {
  return {PySequence_Fast_ITEMS(tuple_or_list), static_cast<size_t>(PySequence_Fast_GET_SIZE(tuple_or_list))};
}

}  // namespace

void Flattener::add_identity(PyObject* object) {
  flat_.add_identity(object);
  if (named_) named_[py::int_(reinterpret_cast<intptr_t>(object))] = py::handle(object);
}

bool Flattener::add_simple(PyObject* object) {
  if (object == Py_None || PyBool_Check(object)) {
    flat_.add_identity(object);
  } else if (PyLong_CheckExact(object)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow != 0) return false;
    flat_.key.insert(flat_.key.end(), {kInteger, value});
  } else if (PyFloat_Check(object)) {
    flat_.add_identity(Py_TYPE(object));
    flat_.add_real(PyFloat_AS_DOUBLE(object));
  } else if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(THPVariableClass))) {
    flat_.add_identity(Py_TYPE(object));
    flat_.tensors.push_back(THPVariable_Unpack(object));
  } else {
    return false;
  }
  return true;
}

void Flattener::add_items(PyObject* sequence, int depth) {
  // A copy, since opening an item runs Python code, during which a list may change.
  const py::tuple items(py::reinterpret_borrow<py::object>(sequence));
  for (PyObject* item : items_of(items.ptr())) add_value(item, depth + 1);
  flat_.add_integer(kEnd);
}

void Flattener::add_value(PyObject* object, int depth) {
  if (add_simple(object)) return;
  if (depth > kMaxDepth || ++objects_ > kMaxObjects) {
    flat_.unknown_type = "container that is too large";
  } else if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
    flat_.add_integer(PyTuple_CheckExact(object) ? kTuple : kList);
    add_items(object, depth);
  } else if (PyDict_CheckExact(object)) {
    flat_.add_integer(kDict);
    if (PyDict_GET_SIZE(object) == 0) return flat_.add_integer(kEnd);
    add_items(py::reinterpret_steal<py::object>(PyDict_Items(object)).ptr(), depth);
  } else if (PyUnicode_CheckExact(object)) {
    flat_.add_integer(kText);
    flat_.add_text({static_cast<const char*>(PyUnicode_DATA(object)),
                    static_cast<size_t>(PyUnicode_GET_LENGTH(object) * PyUnicode_KIND(object))});
    flat_.add_integer(PyUnicode_KIND(object));
  } else if (const py::object opened = open_(py::handle(object)); !opened.is_none()) {
    const py::tuple kind_and_parts(opened);
    add_identity(kind_and_parts[0].ptr());
    add_items(kind_and_parts[1].ptr(), depth);
  } else {
    flat_.unknown_type = Py_TYPE(object)->tp_name;
  }
}

void Flattener::add_state(PyObject* object) {
  if (add_simple(object)) return;
  if (!PyTuple_CheckExact(object)) return add_identity(object);
  flat_.add_integer(kTuple);
  for (PyObject* item : items_of(object)) add_state(item);
  flat_.add_integer(kEnd);
}

void Flattener::add_entries(PyObject* dict, PyObject* names) {
  if (PyTuple_Check(names)) {
    for (PyObject* name : items_of(names)) {
      PyObject* value = PyDict_GetItem(dict, name);
      add_state(value != nullptr ? value : Py_None);
    }
    return;
  }
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &value) != 0;) {
    if (names != Py_None && PySet_Contains(names, name) == 1) continue;
    add_identity(name);
    add_state(value);
  }
}

void Flattener::add_roots(py::handle roots) {
  for (const py::handle root : roots) {
    PyObject* container = PyTuple_GET_ITEM(root.ptr(), 0);
    if (PyDict_Check(container)) {
      add_entries(container, PyTuple_GET_ITEM(root.ptr(), 1));
    } else if (PyCell_Check(container)) {
      add_state(PyCell_GET(container) != nullptr ? PyCell_GET(container) : Py_None);
    } else if (PyList_Check(container)) {
      for (PyObject* item : items_of(container)) add_state(item);
    } else {
      add_state(py::tuple(py::handle(container)()).ptr());
    }
    flat_.add_integer(kEnd);
  }
}

}  // namespace braze::python
