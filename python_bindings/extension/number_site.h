#pragma once

#include "python_bindings/extension/number_objects.h"

namespace braze::python {

/// A place with a number that may change, or with a tuple or list of such.
struct NumberSite {
  py::object holder;  ///< A dict, a list or a cell. Null for an argument.
  py::object key;     ///< Of a dict, or the index in a list.
  py::object value;   ///< What it held when it was found.

  /// Null if it has gone.
  PyObject* get() const;
  void set(py::handle object) const;
  bool holds_several() const { return is_sequence(value.ptr()); }
  size_t size() const { return holds_several() ? PySequence_Fast_GET_SIZE(value.ptr()) : 1; }
};

/// The items of a tuple or list, or else the value alone.
inline std::span<PyObject* const> numbers_of(PyObject* const& value) {
  return is_sequence(value) ? items_of(value) : std::span(&value, 1);
}

void add_numbers(PyObject* value, std::vector<internal::HostNumber>& numbers);

/// Gives the sites what `update` makes of their present numbers. Other threads may have changed those since.
void update_sites(
    std::span<const NumberSite> sites,
    c10::function_ref<std::vector<internal::HostNumber>(std::span<const internal::HostNumber>)> update);

}  // namespace braze::python
