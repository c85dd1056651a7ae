// braze._C; its types are in _C.pyi.
#include <pybind11/stl.h>

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "frontend/api/embedding.h"
#include "python_bindings/extension/attempt.h"
#include "python_bindings/extension/flatten.h"
#include "python_bindings/extension/function.h"
#include "python_bindings/extension/interpreter.h"
#include "python_bindings/extension/numbers.h"
#include "python_bindings/extension/subject.h"
#include "python_bindings/extension/tracer.h"

namespace braze::python {
namespace {

py::object call(const Function& function, py::handle callable, const py::tuple& arguments,
                const py::dict& keywords, const internal::Attempt* attempt) {
  // TorchScript's own optimizer would change the ops from one call to the next.
  const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
  const auto flat_arguments = [&] {
    const Untraced untraced;
    Flattener flattener(function.open);
    flattener.add_value(arguments.ptr());
    flattener.add_value(keywords.ptr());
    return std::move(flattener.flat());
  };
  internal::Call call(function.shared, flat_arguments, attempt);
  const auto result =
      py::reinterpret_steal<py::object>(PyObject_Call(callable.ptr(), arguments.ptr(), keywords.ptr()));
  if (!result) {
    // Eager would have run the ops that came before the exception.
    py::error_already_set error;
    call.finish();
    error.restore();
    throw py::error_already_set();
  }
  call.finish();
  const Untraced untraced;
  Flattener results(function.open);
  results.add_value(result.ptr());
  for (const at::Tensor& tensor : results.flat().tensors) call.add_result(tensor);
  return result;
}

py::dict stats(const Function& function) {
  using py::literals::operator""_a;
  const Stats stats = internal::stats(function.shared);
  return py::dict("calls"_a = stats.calls, "compiled_calls"_a = stats.compiled_calls,
                  "graphs"_a = stats.graphs, "graph_breaks"_a = stats.graph_breaks,
                  "kernels"_a = stats.kernels, "fallback_ops"_a = stats.fallback_ops,
                  "compile_seconds"_a = stats.compile_seconds, "cache_hits"_a = stats.cache_hits);
}

Function create(int mode, bool fullgraph, std::optional<bool> dynamic, const py::object& open) {
  return {internal::create_guarded_function(static_cast<Mode>(mode), fullgraph, dynamic), open};
}

}  // namespace
}  // namespace braze::python

// NOLINTNEXTLINE(readability-identifier-naming, misc-use-anonymous-namespace)
PYBIND11_MODULE(_C, module) {
  using namespace braze::python;
  namespace internal = braze::internal;
  using torch::wrap_pybind_function;
  register_interpreter();

  py::class_<Function>(module, "Function", py::module_local())
      .def(py::init(wrap_pybind_function(create)))
      .def("call", wrap_pybind_function(call))
      .def("attempt", wrap_pybind_function(attempt))
      .def("add_note", [](const Function& function,
                          const std::string& note) { internal::add_note(function.shared, note); })
      .def("note_refusal", [](const Function& function,
                              const std::string& why) { internal::note_refusal(function.shared, why); })
      .def("has_plans", [](const Function& function) { return internal::has_plans(function.shared); })
      .def("is_running", [](const Function& function) { return internal::is_running(function.shared); })
      .def("wait", wrap_pybind_function([](const Function& function) { internal::wait(function.shared); }))
      .def("stats", stats)
      .def("explain", [](const Function& function) { return internal::explain(function.shared); });
  module.def("before_stream_work", wrap_pybind_function(internal::before_stream_work));
  module.def("is_in_compiled_call", [] { return internal::is_running(nullptr); });
  define_numbers(module);
  define_attempts(module);
  define_subject_functions(module);
  define_tracer(module);
}
