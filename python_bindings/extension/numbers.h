#pragma once

#include <thread>
#include <unordered_map>

#include "frontend/replay/tape.h"
#include "python_bindings/extension/number_site.h"

namespace braze::python {

/// Follows the numbers that may change through the instructions of one traced call, and writes its tape.
///
/// It knows them by their addresses, so each is an object of its own. They keep their types, and the code
/// runs as it always does. Any use that it does not understand pins the number to its value.
class Numbers {
 public:
  using Tape = internal::Tape;

  /// As braze._number_uses.Use.
  enum class Use : uint8_t {
    Moves,
    Pins,
    Computes,
    ComputesReversed,
    Tests,
    Iterates,
    Indexes,
    StoresItem,
    StoresAttribute,
    Inspects,
    MakesKeys,
    Searches,
    Calls,
    CallsUnpacking,
    // Only for callees.
    Passes,
    LooksUp,
    BuildsDict,
    Sinks,
    SinksLists,
    Reads,
    Bisects,
    Classifies,
    ComputesOnReals,
    // Only for instructions.
    StoresVariable
  };
  /// What an instruction does with the slots of its frame from `first` to `end`, or a callee with its
  /// arguments.
  struct Effect {
    Use use = Use::Moves;
    internal::Operation operation = internal::Operation::Constant;
    int first = 0;
    int end = 0;
  };
  /// Of a frame's last instruction.
  struct Sequel {
    /// Whether it takes what Python code returns to it as it is.
    bool takes_results = false;
    int slot = 0;                  ///< Of its result.
    std::optional<Tape::Id> step;  ///< What that should be.
    /// The reads before it, if it may be one.
    std::optional<size_t> reads;
  };

  /// `classify` is braze._number_uses.use_by.
  explicit Numbers(py::object classify) : classify_(std::move(classify)) {}
  Numbers(const Numbers&) = delete;
  Numbers& operator=(const Numbers&) = delete;
  ~Numbers();

  Tape& tape() { return tape_; }
  /// The number must be a fresh copy.
  void add_input(py::handle number, std::string name);
  /// Makes inputs of their numbers. There is a name for each site. Returns false, and does nothing, if a call
  /// on another thread is following one of them.
  bool follow(std::vector<NumberSite> sites, const std::vector<std::string>& names);
  /// Notes what the call has left at the sites. Returns the name of one that a replay could not leave alike.
  std::optional<std::string> conclude();
  /// Its step, or else a constant.
  Tape::Id step_of(PyObject* number);
  void pin_all(PyObject* object);

  /// The frame is about to run an instruction. `name` is that of an attribute.
  void run(const Effect& effect, PyObject* name, PyFrameObject* frame, Sequel& sequel);
  /// The last one has run, and left its result in the frame; or it has raised, if that is null.
  void settle(PyFrameObject* frame, Sequel& sequel);

 private:
  using Operands = std::span<PyObject* const>;

  std::optional<Tape::Id> find(PyObject* object) const;
  void add(py::handle number, Tape::Id step);
  bool is_followed_elsewhere(const NumberSite& site) const;
  /// Notes a site with a number that another thread has put there. The tape would take that for a constant.
  void look_for_strangers();
  void before_store(PyObject* value);
  void pin(Tape::Id step);
  void pin_all(Operands operands);
  /// Pins the outcome, or else the operands.
  void guard(internal::Operation operation, Tape::Id a, Tape::Id b);
  /// Returns whether none of them computes with its items.
  bool hand_on(Operands operands);
  void compute(const Effect& effect, Operands operands, Sequel& sequel);
  void operate(const Effect& effect, Operands operands, Sequel& sequel);
  void search(PyObject* item, PyObject* container, bool is_ordered);
  void sink(Operands operands, bool takes_lists);
  Effect effect_of(PyObject* callee);
  void call(Operands operands, bool is_unpacking, Sequel& sequel);

  py::object classify_;
  Tape tape_;
  std::unordered_map<const PyObject*, std::pair<Tape::Id, py::object>> steps_;
  std::unordered_map<const void*, std::pair<Effect, py::object>> callees_;
  struct Followed {
    NumberSite site;
    std::string name;
    py::tuple inputs;
  };
  std::vector<Followed> sites_;
  /// The numbers and sequences that the call itself has stored anywhere.
  std::unordered_map<const PyObject*, py::object> stored_;
  std::optional<std::string> disturbed_site_;
  std::thread::id thread_ = std::this_thread::get_id();
};

void define_numbers(py::module_& module);

}  // namespace braze::python
