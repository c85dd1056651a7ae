#pragma once

#include <map>
#include <pybind11/pybind11.h>
#include <span>

#include "python_bindings/extension/number_site.h"

namespace braze::python {

namespace py = pybind11;

/// The object's own dict, or null. Runs no Python code.
PyObject* attributes_of(PyObject* object);

/// Checks that Python objects are as braze._derivation has found them. Needs the GIL, and never lets go of
/// it.
///
/// It owns no object. It knows most only by address, and looks into one only after it has found that address
/// in an object that is alive. So guards keep no model alive, and an object at the same address with the same
/// contents is as good as the first.
class Guards {
 public:
  /// A node and one of its entries; -1 for the node as a whole.
  using Failure = std::pair<int, int>;

  /// `nodes` are braze._nodes.Node, and must outlive the guards. `addresses` are those of the objects that
  /// they number.
  Guards(const py::list& nodes, const py::list& addresses);
  Guards(const Guards&) = delete;
  Guards& operator=(const Guards&) = delete;

  /// Adds the tensors and the numbers that it finds to `flat`, and its own identity to the key.
  bool hold(std::span<PyObject* const> roots, internal::Flat& flat);
  /// The same, and shows `visit` each value that it has compared.
  bool hold(std::span<PyObject* const> roots, internal::Flat& flat, c10::function_ref<void(PyObject*)> visit);
  /// The entries that hold other numbers now. Empty if anything else has changed.
  std::vector<Failure> changed_numbers(std::span<PyObject* const> roots);
  /// Where the check that has just passed found its numbers.
  std::vector<NumberSite> sites() const;
  /// What the last failed check stopped at.
  Failure failure() const { return failure_; }
  // By their numbers, as of the last check: the objects that may be replaced, and those among them that are
  // no tensors.
  std::map<uint32_t, uintptr_t> replaceable_addresses() const;
  std::map<uint32_t, uintptr_t> alike_addresses() const;
  int64_t times_held() const { return times_held_; }

 private:
  /// As braze._nodes.Source and braze._nodes.Expect.
  enum class Source : uint8_t {
    Roots,
    Attributes,
    Keys,
    Class,
    Items,
    Referents,
    Function,
    Tensor,
    Call,
    Script,
    Owner
  };
  enum class Expect : uint8_t { Absent, Value, Object, Tensor, Alike, Owned, Numbers };

  struct Entry {
    Expect expect;
    uint32_t object;
    PyObject* key;
    PyObject* value;
  };
  struct Node {
    Source source;
    uint32_t holder;
    uint32_t first_entry;
    uint32_t end_entry;
    PyTypeObject* type;
    PyObject* detail;
    bool has_numbers = false;
    uint64_t version = 0;  ///< Of its dict, when that last passed.
  };

  bool check(Node& node, internal::Flat& flat);
  /// Compares the next entry of the node that is being checked.
  bool match(PyObject* found);
  /// For changed_numbers(): notes the entry if what was found differs only in its numbers.
  bool excuse(const Entry& entry, PyObject* found);
  /// Gives the entry's number to what was found there.
  void replace(const Entry& entry, PyObject* found);
  /// Whether the objects that have replaced others are still told apart by `is`. Sets the failure if not.
  bool are_distinct();
  bool match_keys(Node& node, PyObject* dict);
  bool match_items(Node& node, PyObject* dict);
  bool match_function(PyObject* function);
  bool match_tensor(const Node& node, PyObject* tensor);
  bool match_call(const Node& node, PyObject* holder);
  /// If so, it passes over the node's entries.
  bool is_unchanged(Node& node, PyObject* dict);

  int64_t identity_;
  int64_t times_held_ = 0;
  std::vector<Node> nodes_;
  std::vector<Node*> needed_;  ///< Without those that only check a type, as another does too.
  std::vector<Entry> entries_;
  std::vector<PyObject*> objects_;
  std::vector<bool> is_shared_;    ///< Whether more than one entry holds the object.
  std::vector<uint32_t> tensors_;  ///< The objects that are tensors and no roots.
  std::vector<uint32_t> alike_entries_;
  bool has_new_objects_ = false;
  Failure failure_;
  bool trusts_versions_ = false;

  // Of the check that is under way.
  std::span<PyObject* const> roots_;
  uint32_t next_entry_ = 0;
  uint32_t end_entry_ = 0;
  std::vector<py::object> results_of_calls_;
  struct Found {
    const Node* node;
    uint32_t entry;
    PyObject* value;
  };
  const Node* node_ = nullptr;
  std::vector<Found> numbers_;
  std::optional<std::vector<py::object>> compared_;
  std::optional<std::vector<Failure>> excused_;
  std::vector<uint32_t> replaced_lists_;  ///< They may be gone.
};

}  // namespace braze::python
