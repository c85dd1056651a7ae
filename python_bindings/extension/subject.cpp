#include "python_bindings/extension/subject.h"

#include <pybind11/stl.h>

#include <braze/braze.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "frontend/measure/measure.h"
#include "python_bindings/extension/function.h"
#include "python_bindings/extension/numbers.h"

namespace braze::python {
namespace {

namespace py = pybind11;
using internal::NamedTensors;

NamedTensors named(const py::handle pairs) {
  NamedTensors result;
  for (auto& [name, tensor] : pairs.cast<std::vector<std::pair<std::string, at::Tensor>>>())
    result.push_back({std::move(name), std::move(tensor)});
  return result;
}

internal::Holdings holdings_of(const py::object& source) {
  internal::Holdings holdings{
      .tensors = named(source.attr("tensors")()),
      .obstacle = py::str(source.attr("obstacle")()),
      .non_persistent = source.attr("non_persistent")().cast<std::set<std::string>>()};
  for (const py::handle entry : source.attr("groups")()) {
    internal::ParameterGroup& group = holdings.groups.emplace_back();
    py::list parameters;
    std::tie(group.learning_rate, group.starts_from_zeros, parameters, group.cycles_momentum) =
        entry.cast<std::tuple<double, bool, py::list, bool>>();
    for (const py::handle parameter : parameters) {
      const auto [tensor, state, count] =
          parameter.cast<std::tuple<at::Tensor, py::object, std::optional<py::buffer>>>();
      group.parameters.push_back(
          {tensor, named(state),
           count ? static_cast<int64_t*>(count->request(/*writable=*/true).ptr) : nullptr});
    }
  }
  return holdings;
}

internal::Contender contender_of(const py::object& source) {
  internal::Contender contender{[source] { return named(source.attr("call")()); },
                                [source](int64_t times) { source.attr("repeat")(times); }};
  if (!source.attr("function").is_none())
    contender.stats = [function = source.attr("function").cast<Function>().shared] {
      return internal::stats(function);
    };
  return contender;
}

/// From a braze._subject.Subject.
internal::Subject subject_of(const py::object& source) {
  const py::object holdings = source.attr("holdings");
  internal::Subject subject;
  subject.inputs = named(source.attr("inputs"));
  for (const py::handle entry : source.attr("sizes")) {
    const auto [name, lowest, highest] =
        entry.cast<std::tuple<std::string, int64_t, std::optional<int64_t>>>();
    subject.sizes.push_back(
        {name, lowest, std::min(highest.value_or(INT64_MAX), runtime::DynamicSize::kLargest)});
  }
  for (const py::handle entry : source.attr("dims")) {
    const auto [input, dim, size, scale, offset] = entry.cast<std::array<int64_t, 5>>();
    subject.dims.push_back({input, dim, size, scale, offset});
  }
  subject.call = [source](const std::vector<at::Tensor>& inputs) {
    // TorchScript's own optimizer would change the ops from one call to the next.
    const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
    return named(source.attr("call")(inputs));
  };
  subject.contender = [source](std::optional<Mode> mode) {
    return contender_of(source.attr("contender")(mode ? py::cast(static_cast<int>(*mode)) : py::none()));
  };
  subject.holdings = [holdings] { return holdings_of(holdings); };
  subject.set_learning_rates = [holdings](const std::vector<double>& rates) {
    holdings.attr("set_learning_rates")(rates);
  };
  subject.set_momenta = [holdings](const std::vector<double>& momenta) {
    holdings.attr("set_momenta")(momenta);
  };
  subject.record_tape = [source](const std::function<void()>& body) {
    const py::object numbers = source.attr("follow_next_call")();
    body();
    return numbers.cast<Numbers&>().tape();
  };
  subject.restore = [holdings](bool is_last) { holdings.attr("restore")(is_last); };
  return subject;
}

void export_subject(const py::object& subject, const std::string& path, int mode, const std::string& target,
                    const std::string& name, int threads) {
  internal::export_subject(subject_of(subject), path, {static_cast<Mode>(mode), {}, target, name, threads});
}

py::tuple compare_subject(const py::object& subject, const std::vector<int>& modes, int rounds) {
  CompareOptions options{.modes = {}, .rounds = rounds};
  for (const int mode : modes) options.modes.push_back(static_cast<Mode>(mode));
  const Comparison comparison = internal::compare_subject(subject_of(subject), options);
  return py::make_tuple(comparison.json(), comparison.text());
}

Profile profile_subject(const py::object& subject, int mode, int calls) {
  return internal::profile_subject(subject_of(subject), {.mode = static_cast<Mode>(mode), .calls = calls});
}

py::list specs_of(const std::vector<TensorSpec>& specs) {
  py::list list;
  for (const auto& [name, dtype, shape] : specs) list.append(py::make_tuple(name, dtype, shape));
  return list;
}

}  // namespace

void define_subject_functions(py::module_& module) {
  using torch::wrap_pybind_function;
  using State = std::map<std::string, at::Tensor>;
  module.def("export_subject", wrap_pybind_function(export_subject));
  module.def("compare_subject", wrap_pybind_function(compare_subject));
  module.def("profile_subject", wrap_pybind_function(profile_subject));
  py::class_<Profile>(module, "ProfileResult", py::module_local())
      .def("text", &Profile::text)
      .def("json", &Profile::json)
      .def("save_trace", [](const Profile& profile, const std::string& path) { profile.save_trace(path); });
  py::class_<Library>(module, "LoadedLibrary", py::module_local())
      .def(py::init(
          wrap_pybind_function([](const std::string& path, int threads) { return Library(path, threads); })))
      .def("inputs", [](const Library& library) { return specs_of(library.inputs()); })
      .def("outputs", [](const Library& library) { return specs_of(library.outputs()); })
      .def("run", wrap_pybind_function([](const Library& library, const std::vector<at::Tensor>& inputs) {
             return library.run(inputs);
           }))
      .def("state", wrap_pybind_function([](const Library& library) { return library.state(); }))
      .def("set_state", wrap_pybind_function(
                            [](const Library& library, const State& state) { library.set_state(state); }));
}

}  // namespace braze::python
