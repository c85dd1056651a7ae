#include "python_bindings/extension/attempt.h"

#include <pybind11/stl.h>

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "frontend/api/embedding.h"
#include "frontend/replay/training.h"
#include "python_bindings/extension/flatten.h"
#include "python_bindings/extension/guards.h"
#include "python_bindings/extension/numbers.h"

namespace braze::python {
namespace {

using internal::Attempt;

/// `arguments` has the function modes, the positional arguments and the keywords.
Flattener flatten_call(const Function& function, py::handle body, py::handle arguments) {
  Flattener call(function.open);
  if (PyMethod_Check(body.ptr())) {
    call.add_root(PyMethod_GET_FUNCTION(body.ptr()));
    call.add_root(PyMethod_GET_SELF(body.ptr()));
  } else {
    call.add_root(body.ptr());
  }
  const std::span parts = items_of(arguments.ptr());
  call.add_value(parts[0]);
  call.add_arguments(parts[1], parts[2]);
  return call;
}

py::list roots_of(const Function& function, py::handle body, py::handle arguments) {
  const Flattener call = flatten_call(function, body, arguments);
  py::list roots;
  for (PyObject* root : call.roots()) roots.append(py::handle(root));
  return roots;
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

/// Returns false if the guards fail, or another thread is following the numbers.
bool follow(Guards& guards, const Function& function, py::handle body, py::handle arguments, Numbers& numbers,
            const std::vector<std::string>& names) {
  Flattener call = flatten_call(function, body, arguments);
  return guards.hold(call.roots(), call.flat()) && numbers.follow(guards.sites(), names);
}

std::vector<Guards::Failure> changed_numbers(Guards& guards, const Function& function, py::handle body,
                                             py::handle arguments) {
  return guards.changed_numbers(flatten_call(function, body, arguments).roots());
}

void learn(Attempt& attempt, const Function& function, Guards& guards, py::handle body, py::handle arguments,
           py::handle result, const py::object& like, Numbers& numbers, std::string obstacle) {
  Flattener call = flatten_call(function, body, arguments);
  // If they fail, the key is not that from before the call. A number that the call has stored where none has
  // changed so far must keep its value.
  guards.hold(call.roots(), call.flat(), [&](PyObject* value) { numbers.pin_all(value); });
  Flattener results(function.open, call.roots());
  results.add_value(result.ptr());
  for (const py::object& number : results.numbers())
    numbers.tape().results.push_back(numbers.step_of(number.ptr()));
  for (const py::object& scalar : results.scalars()) numbers.pin_all(scalar.ptr());
  const internal::Training training{.tape = numbers.tape(), .obstacle = std::move(obstacle)};
  attempt.learn(std::move(call.flat()), {std::move(results.flat()), share(like)}, &training);
}

/// `call` has the function that opens containers, the variant, the body and its arguments.
internal::HostCode host_code_of(const py::tuple& call) {
  const std::shared_ptr<const void> shared = share(call);
  const auto part = [shared](size_t number) {
    return py::object(py::tuple(*static_cast<const py::object*>(shared.get()))[number]);
  };
  return {[part]() -> std::optional<internal::Flat> {
            const py::gil_scoped_acquire gil;
            const Function function{nullptr, part(0)};
            Flattener flattened = flatten_call(function, part(2), part(3));
            if (!py::tuple(part(1))[0].cast<Guards&>().hold(flattened.roots(), flattened.flat()))
              return std::nullopt;
            return std::move(flattened.flat());
          },
          [part] {
            const py::gil_scoped_acquire gil;
            const py::tuple arguments = part(3);
            const py::object open = part(0);
            Flattener results(open);
            results.add_value(part(2)(*arguments[1], **arguments[2]).ptr());
            return std::move(results.flat().tensors);
          }};
}

/// The form of a braze._containers.Result, and what that takes.
py::tuple with_leaves(const internal::Results& results, std::span<PyObject* const> roots) {
  enum Source : int8_t { kNumber = -2, kTensor = -1 };
  PyObject* like = static_cast<const py::object*>(results.form.get())->ptr();
  py::list leaves;
  size_t tensors = 0;
  size_t numbers = 0;
  for (PyObject* item : items_of(PyTuple_GET_ITEM(like, 1))) {
    const Py_ssize_t source = PyLong_AsSsize_t(item);
    if (source == kTensor) {
      leaves.append(py::reinterpret_steal<py::object>(THPVariable_Wrap(results.flat.tensors.at(tensors++))));
    } else {
      leaves.append(source == kNumber ? object_for(results.flat.numbers.at(numbers++))
                                      : py::reinterpret_borrow<py::object>(roots[source]));
    }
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
    const std::vector<NumberSite> sites = guards.sites();
    if (!variant.is(variants[0])) watch.attr("prefer")(variant);
    Attempt attempt(function.shared, std::move(call.flat()), argument_count, guards.times_held() == 1);
    std::optional<internal::Results>& results = attempt.replayed();
    if (!results && !attempt.is_observed() && !attempt.keys_keep_changing()) return py::none();
    if (!results) return py::make_tuple(py::none(), py::make_tuple(variant, std::move(attempt)));
    if (results->update) update_sites(sites, results->update);
    if (results->host_code != nullptr)
      *results->host_code = host_code_of(py::make_tuple(function.open, variant, body, arguments));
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
      .def("follow", wrap_pybind_function(follow))
      .def("changed_numbers", wrap_pybind_function(changed_numbers))
      .def("alike_addresses", &Guards::alike_addresses)
      .def("failure", &Guards::failure);
  module.def("attributes_of", [](py::handle object) {
    PyObject* dict = attributes_of(object.ptr());
    return py::reinterpret_borrow<py::object>(dict != nullptr ? dict : Py_None);
  });
  module.def("roots_of", wrap_pybind_function(roots_of));
}

}  // namespace braze::python
