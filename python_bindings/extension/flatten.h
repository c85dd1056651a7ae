#pragma once

#include <optional>
#include <pybind11/pybind11.h>
#include <span>

#include <braze/internal/flat.h>

namespace braze::python {

namespace py = pybind11;

/// Turns Python objects into tensors and a key.
class Flattener {
 public:
  /// `open(object)` gives a kind and the parts of what is no plain tuple, list or dict.
  /// For a call's results, `given` has the roots of the call.
  explicit Flattener(py::handle open, std::optional<std::span<PyObject* const>> given = std::nullopt)
      : open_(open), given_(given) {}

  internal::Flat& flat() { return flat_; }
  /// The tensors, and the objects that are left to guards.
  std::span<PyObject* const> roots() const { return roots_; }

  /// For results: the objects of the flat's numbers.
  std::span<const py::object> numbers() const { return numbers_; }
  /// Those of NumPy's that are in the key.
  std::span<const py::object> scalars() const { return scalars_; }

  /// A plain number among them is left to guards too.
  void add_arguments(PyObject* positional, PyObject* keywords);
  /// An argument or a result, with all that it holds.
  void add_value(PyObject* object, int depth = 0);
  /// An object whose contents are left to guards.
  void add_root(PyObject* object);

 private:
  /// Returns false unless the object is a tensor, None or a number.
  bool add_simple(PyObject* object);
  void add_to_roots(PyObject* object);
  void add_items(PyObject* sequence, int depth);

  py::handle open_;
  std::optional<std::span<PyObject* const>> given_;
  internal::Flat flat_;
  std::vector<PyObject*> roots_;
  std::vector<py::object> owners_;
  std::vector<py::object> numbers_;
  std::vector<py::object> scalars_;
  int64_t objects_ = 0;
};

}  // namespace braze::python
