#pragma once

#include <pybind11/pybind11.h>

#include <braze/internal/flat.h>

namespace braze::python {

namespace py = pybind11;

/// Turns Python objects into tensors and a key.
class Flattener {
 public:
  /// `open(object)` gives a kind and the parts of a container that is no plain tuple, list or dict; or None.
  /// The objects that the key names by address are added to `named`, if there is one.
  explicit Flattener(py::handle open, py::handle named = {}) : open_(open), named_(named) {}

  internal::Flat& flat() { return flat_; }

  /// An argument or a result, with all that it holds.
  void add_value(PyObject* object, int depth = 0);
  /// A list of braze._watch.Root.
  void add_roots(py::handle roots);

 private:
  /// Returns false unless the object is a tensor, None or a number.
  bool add_simple(PyObject* object);
  void add_identity(PyObject* object);
  void add_items(PyObject* sequence, int depth);
  /// Looks into no container but a tuple: the roots name those that matter.
  void add_state(PyObject* object);
  void add_entries(PyObject* dict, PyObject* names);

  py::handle open_;
  py::handle named_;
  internal::Flat flat_;
  int64_t objects_ = 0;
};

}  // namespace braze::python
