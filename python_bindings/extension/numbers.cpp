#include "python_bindings/extension/numbers.h"

#include <pybind11/stl.h>
#include <set>

#include "frontend/api/embedding.h"
#include "frontend/support/interpreter.h"
#include "python_bindings/extension/frame_slots.h"
#include "python_bindings/extension/reach.h"

namespace braze::python {
namespace {

using internal::HostNumber;
using internal::Operation;

/// A number is compared with each, in every replay.
constexpr Py_ssize_t kMaxSearchedItems = 64;

bool is_comparison(Operation operation) {
  return operation >= Operation::Less && operation <= Operation::Equal;
}

/// Whether no native code looks at a value that is given to the attribute.
bool stores_as_it_is(PyObject* object, PyObject* name) {
  if (!is_plain_instance(object) && !PyModule_Check(object) && !PyDict_Check(object) &&
      std::string_view(Py_TYPE(object)->tp_name) != "types.SimpleNamespace")
    return false;
  const PyObject* descriptor = PyUnicode_Check(name) ? _PyType_Lookup(Py_TYPE(object), name) : nullptr;
  return descriptor == nullptr || !Py_IS_TYPE(descriptor, &PyGetSetDescr_Type);
}

/// Those whose copies are in place. The interpreter's lock guards it.
std::set<const Numbers*>& followers() {
  static auto* const all = new std::set<const Numbers*>();
  return *all;
}

}  // namespace

Numbers::~Numbers() { followers().erase(this); }

std::optional<internal::Tape::Id> Numbers::find(PyObject* object) const {
  const auto entry = steps_.find(object);
  return entry != steps_.end() ? std::optional(entry->second.first) : std::nullopt;
}

void Numbers::add(py::handle number, Tape::Id step) {
  steps_[number.ptr()] = {step, py::reinterpret_borrow<py::object>(number)};
}

internal::Tape::Id Numbers::step_of(PyObject* number) {
  const std::optional<Tape::Id> step = find(number);
  return step ? *step : tape_.constant(number_in(number).value_or(HostNumber()));
}

void Numbers::add_input(py::handle number, std::string name) {
  add(number, tape_.input(number_in(number.ptr()).value_or(HostNumber()), std::move(name)));
}

bool Numbers::is_followed_elsewhere(const NumberSite& site) const {
  PyObject* value = site.value.ptr();
  return site.holder && std::ranges::any_of(followers(), [&](const Numbers* other) {
           return other->thread_ != thread_ && std::ranges::any_of(numbers_of(value), [&](PyObject* n) {
                    return other->find(n).has_value();
                  });
         });
}

bool Numbers::follow(std::vector<NumberSite> sites, const std::vector<std::string>& names) {
  if (std::ranges::any_of(sites, [&](const NumberSite& site) { return is_followed_elsewhere(site); }))
    return false;
  followers().insert(this);
  for (NumberSite& site : sites) {
    // Two nodes of the guards may have one site.
    site.value = py::reinterpret_borrow<py::object>(site.get());
    py::list inputs;
    for (const py::handle number :
         site.holds_several() ? py::tuple(site.value) : py::tuple(py::make_tuple(site.value))) {
      const std::optional<Tape::Id> twin = find(number.ptr());
      const py::object input =
          site.holder && !twin ? fresh_copy(number) : py::reinterpret_borrow<py::object>(number);
      add_input(input, names.at(sites_.size()));
      // Two sites share a list now, and may not later.
      if (twin) guard(Operation::Equal, *twin, step_of(input.ptr()));
      inputs.append(input);
    }
    if (PyList_CheckExact(site.value.ptr())) {
      site.value[py::slice(py::none(), py::none(), py::none())] = inputs;
    } else if (site.holder) {
      site.set(site.holds_several() ? py::object(py::tuple(inputs)) : inputs[0]);
    }
    sites_.push_back({site, names.at(sites_.size()), py::tuple(inputs)});
  }
  return true;
}

void Numbers::look_for_strangers() {
  const auto is_stranger = [&](PyObject* number) { return number_in(number) && !find(number); };
  for (const Followed& followed : sites_) {
    PyObject* now = followed.site.get();
    if (now != nullptr && !stored_.contains(now) && std::ranges::any_of(numbers_of(now), is_stranger))
      disturbed_site_ = followed.name;
  }
}

void Numbers::before_store(PyObject* value) {
  if (sites_.empty() || (!number_in(value) && !is_sequence(value))) return;
  // The store may cover up what another thread has left.
  look_for_strangers();
  // A sequence may come to hold tensors, which must not live longer for this.
  stored_[value] = is_sequence(value) ? py::object() : py::reinterpret_borrow<py::object>(value);
}

std::optional<std::string> Numbers::conclude() {
  followers().erase(this);
  look_for_strangers();
  if (disturbed_site_) return disturbed_site_;
  for (const auto& [site, name, inputs] : sites_) {
    PyObject* now = site.get();
    const size_t first = tape_.finals.size();
    if (!has_numbers_like(now, site.value.ptr())) return name;
    if (PyList_CheckExact(now)) {
      std::set<std::pair<PyObject*, PyObject*>> holders;
      for (const Followed& other : sites_) {
        if (other.site.get() == now) holders.emplace(other.site.holder.ptr(), other.site.key.ptr());
      }
      const bool is_shared = now != site.value.ptr() && Py_REFCNT(now) > std::ssize(holders);
      if (is_shared || !std::ranges::equal(items_of(site.value.ptr()), items_of(inputs.ptr()))) return name;
    }
    for (PyObject* number : numbers_of(now)) {
      tape_.finals.push_back(step_of(number));
      // A replay could not make NumPy's.
      if (!is_plain_number(number) && number != inputs[tape_.finals.size() - first - 1].ptr()) return name;
    }
  }
  return std::nullopt;
}

void Numbers::pin(Tape::Id step) { tape_.pin(step, internal::at_user_line); }

void Numbers::pin_all(PyObject* object) {
  if (steps_.empty()) return;
  for_each_number_within(object, [&](PyObject* number) {
    if (const std::optional<Tape::Id> step = find(number)) pin(*step);
  });
}

void Numbers::pin_all(Operands operands) {
  for (PyObject* operand : operands) pin_all(operand);
}

void Numbers::guard(Operation operation, Tape::Id a, Tape::Id b) {
  const std::optional<Tape::Id> outcome = tape_.apply(operation, a, b);
  for (const Tape::Id step : {outcome.value_or(a), outcome.value_or(b)}) pin(step);
}

bool Numbers::hand_on(Operands operands) {
  if (std::ranges::all_of(operands, only_hands_on)) return true;
  pin_all(operands);
  return false;
}

void Numbers::compute(const Effect& effect, Operands operands, Sequel& sequel) {
  const size_t arity = effect.operation < Operation::Negate ? 2 : 1;
  if (operands.size() != arity ||
      !std::ranges::all_of(operands, [](PyObject* o) { return number_in(o).has_value(); }))
    return pin_all(operands);
  if (!find(operands.front()) && !find(operands.back())) return;
  Tape::Id a = step_of(operands.front());
  Tape::Id b = step_of(operands.back());
  if (effect.use == Use::ComputesReversed) std::swap(a, b);
  if (effect.use == Use::ComputesOnReals) a = tape_.apply(Operation::ToReal, a, a).value_or(a);
  if (is_comparison(effect.operation)) return guard(effect.operation, a, b);
  // The result is one of the two, and its type depends on which.
  const bool is_min = effect.operation == Operation::Min;
  if ((is_min || effect.operation == Operation::Max) && Py_TYPE(operands.front()) != Py_TYPE(operands.back()))
    return guard(Operation::Less, is_min ? b : a, is_min ? a : b);
  sequel.step = tape_.apply(effect.operation, a, b);
  if (!sequel.step) pin_all(operands);
}

void Numbers::operate(const Effect& effect, Operands operands, Sequel& sequel) {
  const Operation operation = effect.operation;
  if (operation == Operation::Add && std::ranges::all_of(operands, is_sequence)) return;
  if (operation == Operation::Multiply && is_sequence(operands.front())) return pin_all(operands.back());
  if (std::ranges::any_of(operands, is_tensor) &&
      (operation <= Operation::Divide || is_comparison(operation)))
    return sink(operands, /*takes_lists=*/false);
  compute(effect, operands, sequel);
}

void Numbers::search(PyObject* item, PyObject* container, bool is_ordered) {
  const std::optional<Tape::Id> step = find(item);
  const bool has_keys = PyDict_Check(container) || PyAnySet_Check(container);
  const bool is_native =
      is_sequence(container) || PyAnySet_CheckExact(container) ||
      (PyDict_Check(container) && _PyType_Lookup(Py_TYPE(container), py::str("__contains__").ptr()) ==
                                      _PyType_Lookup(&PyDict_Type, py::str("__contains__").ptr()));
  if (step && is_native) {
    const py::list items = PyDict_Check(container) ? py::reinterpret_steal<py::list>(PyDict_Keys(container))
                                                   : py::list(py::reinterpret_borrow<py::object>(container));
    if (std::ssize(items) <= kMaxSearchedItems &&
        std::ranges::all_of(items_of(items.ptr()), [](PyObject* o) { return number_in(o).has_value(); })) {
      for (PyObject* other : items_of(items.ptr())) {
        guard(Operation::Equal, *step, step_of(other));
        if (is_ordered) guard(Operation::Less, *step, step_of(other));
      }
      return;
    }
  }
  pin_all(item);
  if (!has_keys) pin_all(container);
}

void Numbers::sink(Operands operands, bool takes_lists) {
  for (PyObject* operand : operands) {
    if (const std::optional<Tape::Id> step = find(operand)) {
      tape_.sink(*step);
    } else if (takes_lists && is_sequence(operand)) {
      sink(items_of(operand), /*takes_lists=*/false);
    } else {
      pin_all(operand);
    }
  }
}

Numbers::Effect Numbers::effect_of(PyObject* callee) {
  while (PyMethod_Check(callee)) callee = PyMethod_GET_FUNCTION(callee);
  if (PyFunction_Check(callee)) return {Use::Moves};
  // Others may be made for one call, and a longer life would change what that does.
  const bool lasts = PyType_Check(callee) || Py_IS_TYPE(callee, &PyMethodDescr_Type) ||
                     (PyCFunction_Check(callee) && (PyCFunction_GET_SELF(callee) == nullptr ||
                                                    PyModule_Check(PyCFunction_GET_SELF(callee))));
  if (const auto known = callees_.find(callee); known != callees_.end()) return known->second.first;
  const auto [use, operation] = classify_(py::handle(callee)).cast<std::pair<int, int>>();
  const Effect effect{static_cast<Use>(use), static_cast<Operation>(operation)};
  if (lasts) callees_[callee] = {effect, py::reinterpret_borrow<py::object>(callee)};
  return effect;
}

void Numbers::call(Operands operands, bool is_unpacking, Sequel& sequel) {
  PyObject* callee = operands.front();
  const Effect effect = effect_of(callee);
  std::vector<PyObject*> arguments(operands.begin() + 1, operands.end());
  if (PyMethod_Check(callee)) arguments.insert(arguments.begin(), PyMethod_GET_SELF(callee));
  PyObject* self = PyCFunction_Check(callee) ? PyCFunction_GET_SELF(callee) : nullptr;
  if (self != nullptr && !PyModule_Check(self)) arguments.insert(arguments.begin(), self);
  const bool takes_a_tensor = arguments.size() == 1 && is_tensor(arguments.front());
  if (takes_a_tensor && (effect.use == Use::Reads || effect.operation == Operation::ToReal ||
                         effect.operation == Operation::Truncate)) {
    sequel.reads = internal::values_read().size();
    return;
  }
  if (effect.use == Use::Moves || effect.use == Use::Passes) {
    sequel.takes_results = (effect.use == Use::Moves && !is_unpacking) || hand_on(arguments);
    return;
  }
  if (is_unpacking || arguments.empty() || effect.use == Use::Pins || effect.use == Use::Reads)
    return pin_all(operands);
  const Operands rest = Operands(arguments).subspan(1);
  switch (effect.use) {
    case Use::StoresAttribute:
      sequel.takes_results = true;
      before_store(arguments.back());
      if (arguments.size() == 3 && stores_as_it_is(arguments[0], arguments[1])) return;
      // A bound slot has its object within.
      if (arguments.size() == 2 && stores_as_it_is(py::handle(callee).attr("__self__").ptr(), arguments[0]))
        return;
      return pin_all(arguments);
    case Use::LooksUp:
      sequel.takes_results = hand_on(arguments);
      return pin_all(find(arguments.front()) ? Operands(arguments) : rest);
    case Use::BuildsDict:
      for (PyObject* argument : arguments) {
        if (!PyDict_Check(argument) && !find(argument)) pin_all(argument);
      }
      return;
    case Use::Bisects:
      return rest.size() == 1 ? search(rest.front(), arguments.front(), /*is_ordered=*/true)
                              : pin_all(arguments);
    case Use::Classifies:
      if (const std::optional<Tape::Id> step = find(arguments.front())) {
        for (const Operation test : {Operation::IsNan, Operation::IsInf}) guard(test, *step, *step);
      }
      return;
    case Use::Sinks:
    case Use::SinksLists:
      return sink(arguments, effect.use == Use::SinksLists);
    default:
      return compute(effect, arguments, sequel);
  }
}

void Numbers::run(const Effect& effect, PyObject* name, PyFrameObject* frame, Sequel& sequel) {
  sequel = {.takes_results = effect.use == Use::Moves, .slot = effect.first};
  if (effect.use == Use::Moves) return;
  c10::SmallVector<PyObject*> operands;
  for (int slot = effect.first; slot < effect.end; ++slot) {
    if (PyObject* operand = braze_frame_slot(frame, slot)) operands.push_back(operand);
  }
  switch (effect.use) {
    case Use::Computes:
    case Use::ComputesReversed:
      return operate(effect, operands, sequel);
    case Use::Tests:
      if (const std::optional<Tape::Id> step = find(operands.front()))
        guard(Operation::Equal, *step, tape_.constant({0, true}));
      return;
    case Use::Iterates:
      sequel.takes_results = hand_on(operands);
      return;
    case Use::Indexes:
      sequel.takes_results = true;
      return pin_all(Operands(operands).subspan(1));
    case Use::StoresVariable:
      return before_store(operands[0]);
    case Use::StoresItem:
      before_store(operands[0]);
      if (!PyDict_Check(operands[1]) && !PyList_Check(operands[1])) pin_all(operands[0]);
      return pin_all(Operands(operands).subspan(2));
    case Use::StoresAttribute:
      before_store(operands[0]);
      if (!stores_as_it_is(operands[1], name)) pin_all(operands[0]);
      return;
    case Use::Inspects:
      sequel.takes_results = true;
      if (find(operands.front())) pin_all(operands.front());
      return;
    case Use::MakesKeys:
      for (size_t key = 0; key < operands.size(); key += 2) pin_all(operands[key]);
      return;
    case Use::Searches:
      return search(operands[0], operands[1], /*is_ordered=*/false);
    case Use::Calls:
    case Use::CallsUnpacking:
      return call(operands, effect.use == Use::CallsUnpacking, sequel);
    default:
      return pin_all(operands);
  }
}

void Numbers::settle(PyFrameObject* frame, Sequel& sequel) {
  std::optional<Tape::Id> step = std::exchange(sequel.step, std::nullopt);
  const std::optional<size_t> reads = std::exchange(sequel.reads, std::nullopt);
  if (!step && !reads) return;
  PyObject* result = frame != nullptr ? braze_frame_slot(frame, sequel.slot) : nullptr;
  const std::optional<HostNumber> number = number_in(result);
  if (reads) {
    const std::span<const HostNumber> values = internal::values_read();
    if (!number || values.size() != *reads + 1) return;
    step = tape_.read(*reads, values.back());
    if (number->is_integer != values.back().is_integer)
      step = tape_.apply(number->is_integer ? Operation::Truncate : Operation::ToReal, *step, *step)
                 .value_or(*step);
  }
  const HostNumber wanted = tape_.steps()[*step].number;
  if (!number || number->is_integer != wanted.is_integer ||
      !internal::same_bits(number->value, wanted.value)) {
    for (const Tape::Id source : tape_.sources_of(*step)) pin(source);
    return;
  }
  py::object fresh = fresh_copy(result);
  add(fresh, *step);
  braze_set_frame_slot(frame, sequel.slot, fresh.release().ptr());
}

void define_numbers(py::module_& module) {
  py::class_<Numbers>(module, "Numbers", py::module_local())
      .def(py::init<py::object>())
      .def("input",
           [](Numbers& numbers, const py::object& number, std::string name) {
             const py::object input = fresh_copy(number);
             numbers.add_input(input, std::move(name));
             return input;
           })
      .def("pin", [](Numbers& numbers, py::handle object) { numbers.pin_all(object.ptr()); })
      .def("conclude", &Numbers::conclude);
  module.def("with_own_address", [](const py::object& value) {
    return is_plain_number(value.ptr()) ? fresh_copy(value) : value;
  });
}

}  // namespace braze::python
