#include "python_bindings/extension/reach.h"

#include <unordered_set>

#include "python_bindings/extension/objects.h"

namespace braze::python {
namespace {

std::vector<PyObject*> referents_of(PyObject* object) {
  std::vector<PyObject*> referents;
  const auto add = [](PyObject* referent, void* list) {
    static_cast<std::vector<PyObject*>*>(list)->push_back(referent);
    return 0;
  };
  if (PyObject_IS_GC(object) != 0) Py_TYPE(object)->tp_traverse(object, add, &referents);
  return referents;
}

/// Only instructions, which the tracer sees, look into these.
bool is_closed(PyObject* object) {
  return PyObject_IS_GC(object) == 0 || PyType_Check(object) || PyModule_Check(object) ||
         PyFunction_Check(object) || PyGen_Check(object) || PyFrame_Check(object) || PyCell_Check(object) ||
         is_tensor(object) || is_plain_instance(object);
}

}  // namespace

bool is_plain_instance(PyObject* object) {
  const PyTypeObject* type = Py_TYPE(object);
  while ((type->tp_flags & (Py_TPFLAGS_HEAPTYPE | Py_TPFLAGS_IMMUTABLETYPE)) == Py_TPFLAGS_HEAPTYPE)
    type = type->tp_base;
  return type == &PyBaseObject_Type;
}

void for_each_number_within(PyObject* object, c10::function_ref<void(PyObject*)> visit) {
  if (object == nullptr) return;
  if (is_closed(object)) return visit(object);
  std::vector<PyObject*> open = {object};
  std::unordered_set<PyObject*> seen = {object};
  std::vector<py::object> found;
  while (!open.empty()) {
    PyObject* holder = open.back();
    open.pop_back();
    for (PyObject* part : referents_of(holder)) {
      if (PyLong_Check(part) || PyFloat_Check(part))
        found.push_back(py::reinterpret_borrow<py::object>(part));
      if (!is_closed(part) && seen.insert(part).second) open.push_back(part);
    }
  }
  for (const py::object& number : found) visit(number.ptr());
}

bool only_hands_on(PyObject* iterable) {
  constexpr std::string_view kPlain[] = {"list_iterator",     "list_reverseiterator", "tuple_iterator",
                                         "range_iterator",    "dict_keyiterator",     "dict_valueiterator",
                                         "dict_itemiterator", "odict_iterator",       "generator"};
  if (iterable == nullptr || PyIter_Check(iterable) == 0 || is_plain_instance(iterable)) return true;
  const std::string_view name = Py_TYPE(iterable)->tp_name;
  if (std::ranges::find(kPlain, name) != std::end(kPlain)) return true;
  if (name != "zip" && name != "enumerate" && name != "reversed") return false;
  return std::ranges::all_of(referents_of(iterable), [](PyObject* part) {
    return PyTuple_Check(part) ? std::ranges::all_of(referents_of(part), only_hands_on) : only_hands_on(part);
  });
}

}  // namespace braze::python
