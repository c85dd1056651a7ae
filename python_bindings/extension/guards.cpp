#include "python_bindings/extension/guards.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/jit/api/object.h>

#include "frontend/replay/watchlist.h"

namespace braze::python {
namespace {

constexpr size_t kLookAhead = 12;

int64_t last_identity = 0;

/// Runs no Python code. Zeros of different sign differ.
bool is_equal(PyObject* found, PyObject* value) {
  if (found == value) return true;
  if (found == nullptr || Py_TYPE(found) != Py_TYPE(value)) return false;
  if (PyFloat_Check(value))
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(found)) ==
           std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(value));
  if (PyTuple_Check(value)) {
    return std::ranges::equal(items_of(found), items_of(value), is_equal);
  }
  const bool compares = PyLong_CheckExact(value) || PyUnicode_CheckExact(value) ||
                        PyBytes_CheckExact(value) || PyRange_Check(value) || THPDevice_Check(value);
  return compares && PyObject_RichCompareBool(found, value, Py_EQ) == 1;
}

}  // namespace

PyObject* attributes_of(PyObject* object) {
  PyObject** dict = _PyObject_GetDictPtr(object);
  return dict != nullptr ? *dict : nullptr;
}

Guards::Guards(const py::list& nodes, const py::list& addresses) : identity_(++last_identity) {
  for (const py::handle address : addresses)
    objects_.push_back(static_cast<PyObject*>(PyLong_AsVoidPtr(address.ptr())));
  is_shared_.resize(objects_.size());
  for (const py::handle node : nodes) {
    const auto field = [](py::handle tuple, int number) {
      return py::handle(PyTuple_GET_ITEM(tuple.ptr(), number));
    };
    const auto source = static_cast<Source>(field(node, 0).cast<int>());
    const auto first_entry = static_cast<uint32_t>(entries_.size());
    for (const py::handle entry : field(node, 4)) {
      entries_.push_back({static_cast<Expect>(field(entry, 0).cast<int>()), field(entry, 1).cast<uint32_t>(),
                          field(entry, 2).ptr(), field(entry, 3).ptr()});
      const Entry& added = entries_.back();
      if (added.expect == Expect::Tensor && source != Source::Roots) tensors_.push_back(added.object);
      if (added.expect == Expect::Alike) alike_entries_.push_back(entries_.size() - 1);
      if (added.expect == Expect::Object) is_shared_[added.object] = true;
    }
    nodes_.push_back(
        {source, field(node, 1).cast<uint32_t>(), first_entry, static_cast<uint32_t>(entries_.size()),
         reinterpret_cast<PyTypeObject*>(field(node, 2).ptr()), field(node, 3).ptr(),
         std::ranges::count(std::span(entries_).subspan(first_entry), Expect::Numbers, &Entry::expect) > 0});
  }
  std::vector<bool> has_type_checked(objects_.size());
  for (Node& node : nodes_) {
    if (node.source > Source::Attributes) has_type_checked[node.holder] = true;
  }
  for (Node& node : nodes_) {
    const bool is_empty = node.source == Source::Attributes && node.first_entry == node.end_entry;
    if (!is_empty || !has_type_checked[node.holder]) needed_.push_back(&node);
  }
}

bool Guards::hold(std::span<PyObject* const> roots, internal::Flat& flat) {
  // A finalizer could free what has been found alive.
  const bool collects = PyGC_Disable() != 0;
  const auto finish = c10::make_scope_exit([&] {
    results_of_calls_.clear();
    if (collects) PyGC_Enable();
  });
  roots_ = roots;
  numbers_.clear();
  const std::pair sizes(flat.key.size(), flat.tensors.size());
  const bool pass = std::ranges::all_of(needed_, [&](Node* const& each) {
    // The time goes into fetching thousands of objects.
    if (&each + kLookAhead < std::to_address(needed_.end())) {
      const Node& later = *(&each)[kLookAhead];
      if (later.source != Source::Roots) __builtin_prefetch(objects_[later.holder]);
    }
    Node& node = *each;
    if (node.source != Source::Roots && std::ranges::count(replaced_lists_, node.holder) > 0) return true;
    node_ = &node;
    next_entry_ = node.first_entry;
    end_entry_ = node.end_entry;
    if (check(node, flat) && next_entry_ == end_entry_) return true;
    failure_ = {&node - nodes_.data(),
                next_entry_ < end_entry_ ? static_cast<int>(next_entry_ - node.first_entry) : -1};
    return false;
  });
  if (excused_) return pass;
  if (!pass || (has_new_objects_ && !are_distinct())) {
    trusts_versions_ = false;
    flat.key.resize(sizes.first);
    flat.tensors.resize(sizes.second);
    return false;
  }
  has_new_objects_ = false;
  trusts_versions_ = true;
  ++times_held_;
  flat.add_integer(identity_);
  // Their gradients will follow.
  flat.tensors.reserve(flat.tensors.size() + (2 * tensors_.size()));
  for (const uint32_t tensor : tensors_) flat.tensors.push_back(THPVariable_Unpack(objects_[tensor]));
  for (const Found& found : numbers_) add_numbers(found.value, flat.numbers);
  return true;
}

bool Guards::hold(std::span<PyObject* const> roots, internal::Flat& flat,
                  c10::function_ref<void(PyObject*)> visit) {
  // Visiting may run Python code, and so comes afterwards.
  const auto forget = c10::make_scope_exit([&] { compared_.reset(); });
  trusts_versions_ = false;
  std::vector<py::object>& compared = compared_.emplace();
  const bool pass = hold(roots, flat);
  const std::vector<py::object> values = std::move(compared);
  compared_.reset();
  for (const py::object& value : values) visit(value.ptr());
  return pass;
}

std::vector<Guards::Failure> Guards::changed_numbers(std::span<PyObject* const> roots) {
  const auto finish = c10::make_scope_exit([&, failure = failure_] {
    failure_ = failure;
    excused_.reset();
    replaced_lists_.clear();
  });
  trusts_versions_ = false;
  const std::vector<Failure>& excused = excused_.emplace();
  internal::Flat flat;
  return hold(roots, flat) ? excused : std::vector<Failure>();
}

std::vector<NumberSite> Guards::sites() const {
  const auto own = [](PyObject* object) { return py::reinterpret_borrow<py::object>(object); };
  std::vector<NumberSite> sites;
  sites.reserve(numbers_.size());
  for (const auto& [node, entry, value] : numbers_) {
    NumberSite& site = sites.emplace_back(NumberSite{.value = own(value)});
    if (node->source == Source::Roots) continue;
    PyObject* holder = objects_[node->holder];
    site.holder = own(node->source == Source::Attributes ? attributes_of(holder) : holder);
    if (node->source == Source::Referents) {
      // A list gives its items from the last.
      site.key = py::int_(node->end_entry - 1 - entry);
    } else {
      site.key = own(node->source == Source::Items ? entries_[entry - 1].value : entries_[entry].key);
    }
  }
  return sites;
}

bool Guards::excuse(const Entry& entry, PyObject* found) {
  if (!excused_ || entry.value == Py_None || !has_numbers_like(found, entry.value)) return false;
  excused_->emplace_back(node_ - nodes_.data(), next_entry_ - node_->first_entry);
  if (entry.expect == Expect::Object) replaced_lists_.push_back(entry.object);
  return true;
}

bool Guards::are_distinct() {
  std::vector<PyObject*> sorted = objects_;
  std::ranges::sort(sorted);
  const auto repeated = std::ranges::find_if(alike_entries_, [&](uint32_t entry) {
    return std::ranges::equal_range(sorted, objects_[entries_[entry].object]).size() > 1;
  });
  if (repeated == alike_entries_.end()) return true;
  const auto node = std::ranges::upper_bound(nodes_, *repeated, {}, &Node::end_entry);
  failure_ = {node - nodes_.begin(), *repeated - node->first_entry};
  return false;
}

std::map<uint32_t, uintptr_t> Guards::alike_addresses() const {
  std::map<uint32_t, uintptr_t> addresses;
  for (const uint32_t entry : alike_entries_)
    addresses[entries_[entry].object] = std::bit_cast<uintptr_t>(objects_[entries_[entry].object]);
  return addresses;
}

std::map<uint32_t, uintptr_t> Guards::replaceable_addresses() const {
  std::map<uint32_t, uintptr_t> addresses = alike_addresses();
  for (const uint32_t tensor : tensors_) addresses[tensor] = std::bit_cast<uintptr_t>(objects_[tensor]);
  return addresses;
}

bool Guards::check(Node& node, internal::Flat& flat) {
  if (node.source == Source::Roots)
    return std::ranges::all_of(roots_, [&](PyObject* root) { return match(root); });
  PyObject* holder = objects_[node.holder];
  if (Py_TYPE(holder) != node.type) return false;
  switch (node.source) {
    case Source::Attributes:
      return next_entry_ == end_entry_ || match_keys(node, attributes_of(holder));
    case Source::Keys:
      return match_keys(node, holder);
    case Source::Class: {
      // The size tells of a new special method.
      const auto* type = reinterpret_cast<PyTypeObject*>(holder);
      return type->tp_mro == PyTuple_GET_ITEM(node.detail, 0) &&
             PyDict_GET_SIZE(type->tp_dict) == PyLong_AsSsize_t(PyTuple_GET_ITEM(node.detail, 1)) &&
             match_keys(node, type->tp_dict);
    }
    case Source::Items:
      return match_items(node, holder);
    case Source::Referents: {
      const auto visit = [](PyObject* found, void* self) {
        return static_cast<Guards*>(self)->match(found) ? 0 : 1;
      };
      return PyObject_IS_GC(holder) == 0 || node.type->tp_traverse(holder, visit, this) == 0;
    }
    case Source::Function:
      return match_function(holder);
    case Source::Tensor:
      return match_tensor(node, holder);
    case Source::Call:
      return match_call(node, holder);
    case Source::Owner:
      return Py_REFCNT(holder) == 1;
    default:
      internal::add_script_object(*py::handle(holder).cast<torch::jit::Object&>()._ivalue(), flat);
      return true;
  }
}

bool Guards::match(PyObject* found) {
  if (next_entry_ == end_entry_) return false;
  const Entry& entry = entries_[next_entry_];
  bool matches = false;
  switch (entry.expect) {
    case Expect::Absent:
      matches = found == nullptr;
      break;
    case Expect::Value:
      matches = is_equal(found, entry.value) || excuse(entry, found);
      if (matches && compared_) compared_->push_back(py::reinterpret_borrow<py::object>(found));
      break;
    case Expect::Object:
      matches = found == objects_[entry.object] || excuse(entry, found);
      break;
    case Expect::Numbers:
      matches = has_numbers_like(found, entry.value);
      if (matches) numbers_.push_back({node_, next_entry_, found});
      break;
    case Expect::Tensor:
      matches = found == objects_[entry.object] || (found != nullptr && is_tensor(found));
      if (matches) replace(entry, found);
      break;
    case Expect::Alike:
    case Expect::Owned:
      matches = found != nullptr;
      if (matches) replace(entry, found);
      break;
  }
  next_entry_ += matches ? 1 : 0;
  return matches;
}

void Guards::replace(const Entry& entry, PyObject* found) {
  if (std::exchange(objects_[entry.object], found) == found) return;
  if (entry.expect == Expect::Alike) has_new_objects_ = true;
  // A dict that has not changed may have to hold this very object too.
  if (is_shared_[entry.object]) trusts_versions_ = false;
}

bool Guards::is_unchanged([[maybe_unused]] Node& node, [[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030c0000  // Later dicts have no version to rely on.
  const uint64_t version = reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
  if (std::exchange(node.version, version) == version && trusts_versions_ && !node.has_numbers) {
    next_entry_ = end_entry_;
    return true;
  }
#endif
  return false;
}

bool Guards::match_keys(Node& node, PyObject* dict) {
  if (dict != nullptr && is_unchanged(node, dict)) return true;
  while (next_entry_ < end_entry_) {
    if (!match(dict != nullptr ? PyDict_GetItem(dict, entries_[next_entry_].key) : nullptr)) return false;
  }
  return true;
}

bool Guards::match_items(Node& node, PyObject* dict) {
  if (is_unchanged(node, dict)) return true;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value) != 0;) {
    if (!match(key) || !match(value)) return false;
  }
  return true;
}

bool Guards::match_function(PyObject* function) {
  if (!match(PyFunction_GET_CODE(function)) || !match(PyFunction_GET_GLOBALS(function)) ||
      !match(PyFunction_GET_DEFAULTS(function)) || !match(PyFunction_GET_KW_DEFAULTS(function)))
    return false;
  PyObject* cells = PyFunction_GET_CLOSURE(function);
  return cells == nullptr ||
         std::ranges::all_of(std::span(PySequence_Fast_ITEMS(cells), PyTuple_GET_SIZE(cells)),
                             [&](PyObject* cell) { return match(cell); });
}

bool Guards::match_tensor(const Node& node, PyObject* tensor) {
  const auto* variable = reinterpret_cast<THPVariable*>(tensor);
  if (!match(variable->backward_hooks) || !match(variable->post_accumulate_grad_hooks)) return false;
  // Few tensors have attributes, so it is quicker to look for these among the names than the other way round.
  PyObject* dict = attributes_of(tensor);
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; dict != nullptr && PyDict_Next(dict, &position, &name, &value) != 0;) {
    const bool is_read = node.detail == Py_None || PySet_Contains(node.detail, name) == 1;
    if (is_read && (!match(name) || !match(value))) return false;
  }
  return true;
}

bool Guards::match_call(const Node& node, PyObject* holder) {
  PyObject* result = PyObject_CallOneArg(node.detail, holder);
  if (result == nullptr) PyErr_Clear();
  results_of_calls_.push_back(py::reinterpret_steal<py::object>(result));
  return match(result);
}

}  // namespace braze::python
