#include "python_bindings/extension/flatten.h"

#include <torch/csrc/autograd/python_variable.h>

#include "python_bindings/extension/number_site.h"

namespace braze::python {
namespace {

// Containers can hold themselves.
constexpr int kMaxDepth = 64;
constexpr int64_t kMaxObjects = 1 << 16;

enum Kind : int8_t { kInteger, kReal, kText, kTuple, kList, kDict, kEnd, kArgument };

}  // namespace

void Flattener::add_root(PyObject* object) {
  // Guards tell whether an argument is as good as the last, and a result may be that argument.
  if (!given_) {
    flat_.add_integer(kArgument);
  } else if (const auto found = std::ranges::find(*given_, object); found != given_->end()) {
    flat_.key.insert(flat_.key.end(), {kArgument, found - given_->begin()});
  } else {
    flat_.add_identity(object);
  }
  add_to_roots(object);
}

void Flattener::add_to_roots(PyObject* object) {
  roots_.push_back(object);
  owners_.push_back(py::reinterpret_borrow<py::object>(object));
}

bool Flattener::add_simple(PyObject* object) {
  if (object == Py_None || PyBool_Check(object)) {
    flat_.add_identity(object);
  } else if (given_ && is_plain_number(object)) {
    flat_.add_identity(Py_TYPE(object));
    add_numbers(object, flat_.numbers);
    numbers_.push_back(py::reinterpret_borrow<py::object>(object));
  } else if (PyLong_CheckExact(object)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow != 0) return false;
    flat_.key.insert(flat_.key.end(), {kInteger, value});
  } else if (PyFloat_CheckExact(object)) {
    flat_.add_integer(kReal);
    flat_.add_real(PyFloat_AS_DOUBLE(object));
  } else if (is_tensor(object)) {
    flat_.add_identity(Py_TYPE(object));
    flat_.tensors.push_back(THPVariable_Unpack(object));
    add_to_roots(object);
  } else {
    return false;
  }
  return true;
}

void Flattener::add_arguments(PyObject* positional, PyObject* keywords) {
  const auto add = [&](PyObject* argument) {
    is_plain_number(argument) ? add_root(argument) : add_value(argument, 1);
  };
  for (PyObject* argument : items_of(positional)) add(argument);
  flat_.add_integer(kEnd);
  PyObject* name = nullptr;
  PyObject* argument = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(keywords, &position, &name, &argument) != 0;) {
    add_value(name, 1);
    add(argument);
  }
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
  } else if (is_sequence(object)) {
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
  } else {
    if (given_ && PyFloat_Check(object)) scalars_.push_back(py::reinterpret_borrow<py::object>(object));
    const py::tuple kind_and_parts(open_(py::handle(object)));
    add_root(kind_and_parts[0].ptr());
    add_items(kind_and_parts[1].ptr(), depth);
  }
}

}  // namespace braze::python
