#include "python_bindings/extension/attempt.h"

#include <pybind11/stl.h>

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "frontend/api/embedding.h"
#include "frontend/replay/training.h"
#include "python_bindings/extension/flatten.h"
#include "python_bindings/extension/guards.h"

namespace braze::python {
namespace {

using internal::Attempt;

at::Tensor tensor_of(py::handle object) {
  TORCH_CHECK_TYPE(THPVariable_Check(object.ptr()), "braze: expected a tensor, got ",
                   Py_TYPE(object.ptr())->tp_name);
  return THPVariable_Unpack(object.ptr());
}

Flattener flatten_call(const Function& function, py::handle body, py::handle arguments) {
  Flattener call(function.open);
  if (PyMethod_Check(body.ptr())) {
    call.add_root(PyMethod_GET_FUNCTION(body.ptr()));
    call.add_root(PyMethod_GET_SELF(body.ptr()));
  } else {
    call.add_root(body.ptr());
  }
  call.add_value(arguments.ptr());
  return call;
}

py::list roots_of(const Function& function, py::handle body, py::handle arguments) {
  const Flattener call = flatten_call(function, body, arguments);
  py::list roots;
  for (PyObject* root : call.roots()) roots.append(py::handle(root));
  return roots;
}

internal::Training training_of(const py::list& adam_steps, std::string obstacle) {
  internal::Training training{.obstacle = std::move(obstacle)};
  for (const py::handle entry : adam_steps) {
    const auto [parameter, rate, beta1, beta2, count] =
        entry.cast<std::tuple<py::object, double, double, double, py::object>>();
    training.optimized.emplace_back(tensor_of(parameter),
                                    internal::AdamSettings{rate, beta1, beta2, tensor_of(count)});
  }
  return training;
}

/// The last owner may be a thread of autograd's.
std::shared_ptr<const void> share(const py::object& object) {
  return {new py::object(object), [](py::object* shared) {
            if (Py_IsInitialized() == 0) return;
            const py::gil_scoped_acquire gil;
            delete shared;
          }};
}

/// Gives the addresses of the tensors and other replaceable objects that the guards lead to, or None if they
/// fail.
py::object check(Guards& guards, const Function& function, py::handle body, py::handle arguments) {
  Flattener call = flatten_call(function, body, arguments);
  return guards.hold(call.roots(), call.flat()) ? py::cast(guards.replaceable_addresses()) : py::none();
}

void learn(Attempt& attempt, const Function& function, Guards& guards, py::handle body, py::handle arguments,
           py::handle result, const py::object& like, const py::list& adam_steps, std::string obstacle) {
  Flattener call = flatten_call(function, body, arguments);
  // If they fail, the key is not that from before the call.
  guards.hold(call.roots(), call.flat());
  Flattener results(function.open, call.roots());
  results.add_value(result.ptr());
  const internal::Training training = training_of(adam_steps, std::move(obstacle));
  attempt.learn(std::move(call.flat()), {std::move(results.flat()), share(like)}, &training);
}

/// The form of a braze._containers.Result, and what that takes.
py::tuple with_leaves(const internal::Results& results, std::span<PyObject* const> roots) {
  PyObject* like = static_cast<const py::object*>(results.form.get())->ptr();
  py::list leaves;
  for (const at::Tensor& tensor : results.flat.tensors)
    leaves.append(py::reinterpret_steal<py::object>(THPVariable_Wrap(tensor)));
  for (const py::handle places : py::reinterpret_borrow<py::list>(PyTuple_GET_ITEM(like, 1))) {
    const auto [leaf, root] = places.cast<std::pair<size_t, size_t>>();
    leaves.insert(leaf, py::handle(roots[root]));
  }
  return py::make_tuple(py::handle(PyTuple_GET_ITEM(like, 0)), leaves);
}

}  // namespace

py::object attempt(const Function& function, py::handle watch, py::handle body, py::handle arguments) {
  if (!internal::may_skip(function.shared)) return py::none();
  static const py::handle kVariants(PyUnicode_InternFromString("variants"));
  Flattener call = flatten_call(function, body, arguments);
  const size_t argument_count = call.flat().tensors.size();
  // Each starts with its guards.
  const py::tuple variants = watch.attr(kVariants);
  for (const py::handle variant : variants) {
    auto& guards = py::handle(PyTuple_GET_ITEM(variant.ptr(), 0)).cast<Guards&>();
    if (!guards.hold(call.roots(), call.flat())) continue;
    if (!variant.is(variants[0])) watch.attr("prefer")(variant);
    Attempt attempt(function.shared, std::move(call.flat()), argument_count, guards.times_held() == 1);
    std::optional<internal::Results>& results = attempt.replayed();
    if (!results && !attempt.is_observed() && !attempt.keys_keep_changing()) return py::none();
    if (!results) return py::make_tuple(py::none(), py::make_tuple(variant, std::move(attempt)));
    return with_leaves(*results, call.roots());
  }
  internal::count_unguarded_call(function.shared);
  return py::make_tuple(py::none(), py::none());
}

void define_attempts(py::module_& module) {
  using torch::wrap_pybind_function;
  py::class_<Attempt>(module, "Attempt", py::module_local())
      .def("is_observed", &Attempt::is_observed)
      .def("checks_for_drift", &Attempt::checks_for_drift)
      .def("learn", wrap_pybind_function(learn));
  py::class_<Guards>(module, "Guards", py::module_local())
      .def(py::init<const py::list&, const py::list&>())
      .def("check", wrap_pybind_function(check))
      .def("alike_addresses", &Guards::alike_addresses)
      .def("failure", &Guards::failure);
  module.def("attributes_of", [](py::handle object) {
    PyObject* dict = attributes_of(object.ptr());
    return py::reinterpret_borrow<py::object>(dict != nullptr ? dict : Py_None);
  });
  module.def("roots_of", wrap_pybind_function(roots_of));
}

}  // namespace braze::python
