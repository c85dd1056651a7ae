#include "python_bindings/extension/number_objects.h"

#include "frontend/replay/tape.h"

namespace braze::python {

std::optional<internal::HostNumber> number_in(PyObject* object) {
  if (object == nullptr) return std::nullopt;
  if (PyLong_CheckExact(object)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow != 0 || value > internal::kLargestHostInteger || value < -internal::kLargestHostInteger)
      return std::nullopt;
    return internal::HostNumber{static_cast<double>(value), true};
  }
  if (PyFloat_CheckExact(object) ||
      (PyFloat_Check(object) && std::string_view(Py_TYPE(object)->tp_name) == "numpy.float64"))
    return internal::HostNumber{PyFloat_AS_DOUBLE(object)};
  return std::nullopt;
}

py::object object_for(internal::HostNumber number) {
  if (number.is_integer) return py::int_(static_cast<int64_t>(number.value));
  return py::float_(number.value);
}

py::object fresh_copy(py::handle number) {
  PyTypeObject* type = Py_TYPE(number.ptr());
  if (type != &PyLong_Type) {
    const py::float_ copy(PyFloat_AS_DOUBLE(number.ptr()));
    return type == &PyFloat_Type ? py::object(copy) : py::type::of(number)(copy);
  }
  auto copy = py::reinterpret_steal<py::object>(PyLong_FromLongLong(PyLong_AsLongLong(number.ptr())));
  // A shared one has one digit, and every call of the API would hand it out again.
  if (copy && Py_REFCNT(copy.ptr()) > 1) {
    const py::object shared =
        std::exchange(copy, py::reinterpret_steal<py::object>(PyType_GenericAlloc(type, 1)));
    if (copy)
      std::memcpy(copy.ptr() + 1, shared.ptr() + 1,
                  type->tp_basicsize + type->tp_itemsize - sizeof(PyObject));
  }
  if (!copy) throw py::error_already_set();
  return copy;
}

bool has_numbers_like(PyObject* found, PyObject* example) {
  const auto is_like = [](PyObject* a, PyObject* b) { return Py_TYPE(a) == Py_TYPE(b) && number_in(a); };
  if (found == nullptr || Py_TYPE(found) != Py_TYPE(example)) return false;
  if (!is_sequence(found)) return number_in(found).has_value();
  return std::ranges::equal(items_of(found), items_of(example), is_like);
}

}  // namespace braze::python
