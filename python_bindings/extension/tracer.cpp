#include "python_bindings/extension/tracer.h"

#include <pybind11/stl.h>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "python_bindings/extension/frame_slots.h"
#include "python_bindings/extension/instruction_events.h"
#include "python_bindings/extension/numbers.h"

namespace braze::python {
namespace {

namespace py = pybind11;

/// A call that runs longer is left to run at full speed.
constexpr int64_t kMaxInstructions = 30'000'000;

/// As braze._bytecode.Action.
enum class Action : uint8_t { Expose, Attribute, Global, Cell, Item, Call, Identity, Make, Unknown };
/// As braze._trace.Kind.
enum class Kind : uint8_t {
  Attribute,
  Key,
  Class,
  Instance,
  Exposed,
  Cell,
  Identified,
  Ran,
  Made,
  Format,
  Unknown
};

/// A braze._bytecode.Step.
struct Step {
  Action action = Action::Expose;
  int subject = 0;
  int other = 0;
  int first_exposed = 0;
  int end_exposed = 0;
  py::object name;
  Numbers::Effect effect;
};

struct Code {
  py::object object;
  bool is_users = false;
  bool is_conversion = false;  ///< Whether native code takes the value of its result, as for `__len__`.
  std::vector<Step> steps;     ///< By offset, in words. Empty if the code, and all that it calls, is trusted.
};

struct Frame {
  PyFrameObject* object;
  const Code* code;
  py::object globals;
  py::object builtins;
  size_t users_frame;  ///< The innermost one with the user's own code, or else the outermost.
  int offset = 0;
  Numbers::Sequel sequel;
};

/// It keeps no object alive but its name: longer lives would change what the call does.
struct Fact {
  Kind kind;
  const PyObject* subject;
  const PyObject* name;
  bool operator==(const Fact&) const = default;
};

struct FactHash {
  size_t operator()(const Fact& fact) const {
    return (std::bit_cast<size_t>(fact.subject) * 31) + (std::bit_cast<size_t>(fact.name) * 1009) +
           static_cast<size_t>(fact.kind);
  }
};

bool is_scalar(PyObject* object) {
  return object == nullptr || object == Py_None || PyBool_Check(object) || PyLong_CheckExact(object) ||
         PyFloat_CheckExact(object) || PyUnicode_CheckExact(object);
}

bool is_named(py::handle text, const char* name) {
  return PyUnicode_CompareWithASCIIString(text.ptr(), name) == 0;
}

bool is_accessor(py::handle name) {
  return is_named(name, "__getattribute__") || is_named(name, "__setattr__") || is_named(name, "__delattr__");
}

/// If so, the callee's own instructions tell what becomes of them.
bool takes_arguments_as_locals(PyObject* callee) {
  if (PyMethod_Check(callee)) callee = PyMethod_GET_FUNCTION(callee);
  return PyFunction_Check(callee) && (reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(callee))->co_flags &
                                      (CO_VARARGS | CO_VARKEYWORDS)) == 0;
}

PyObject* type_of(PyObject* object) { return reinterpret_cast<PyObject*>(Py_TYPE(object)); }

void set_trace(Py_tracefunc function, PyObject* object) {
#if PY_VERSION_HEX < 0x030C0000
  // These releases refuse once if another thread is setting its own, and has paused in an audit hook.
  if (_PyEval_SetTrace(PyThreadState_Get(), function, object) == 0) return;
  if (PyErr_ExceptionMatches(PyExc_RuntimeError) == 0) return PyErr_WriteUnraisable(nullptr);
  PyErr_Clear();
#endif
  PyEval_SetTrace(function, object);
}

thread_local class Tracer* current = nullptr;
/// The trace function that a tracer has replaced. It outlives the tracer, whose removal an audit hook can
/// fail.
thread_local Py_tracefunc outer_function = nullptr;
thread_local int untraced_scopes = 0;
thread_local bool is_collecting = false;

class Tracer {
 public:
  Tracer(py::object read_code, py::dict facts, py::dict held, Numbers* numbers)
      : read_code_(std::move(read_code)),
        facts_(std::move(facts)),
        held_(std::move(held)),
        numbers_(numbers) {
    const PyThreadState* thread = PyThreadState_Get();
    if (!is_installed()) outer_function = thread->c_tracefunc;
    outer_object_ = py::reinterpret_borrow<py::object>(thread->c_traceobj);
    current = this;
    // sys.gettrace() gives what it gave before.
    set_trace(on_event, outer_object_.ptr());
  }
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() {
    const py::error_scope keep_pending_error;
    if (is_installed()) set_trace(outer_function, outer_object_.ptr());
    current = nullptr;
  }

  /// Zero if some have been missed.
  int64_t instructions() const { return is_installed() && !is_lost_ ? instructions_ + 1 : 0; }

 private:
  static bool is_installed() { return PyThreadState_Get()->c_tracefunc == on_event; }

  static int on_event(PyObject* object, PyFrameObject* frame, int event, PyObject* argument) {
    Tracer* tracer = current;
    if (tracer == nullptr) set_trace(outer_function, py::reinterpret_borrow<py::object>(object).ptr());
    try {
      if (tracer != nullptr && untraced_scopes == 0 && !is_collecting) tracer->follow(frame, event, argument);
    } catch (py::error_already_set& error) {
      tracer->is_lost_ = true;
      error.restore();
      return -1;
    }
    const bool is_shared = outer_function != nullptr && event != PyTrace_OPCODE;
    return is_shared ? outer_function(object, frame, event, argument) : 0;
  }

  void follow(PyFrameObject* frame, int event, PyObject* argument) {
    if (is_lost_ || event == PyTrace_LINE) return;
    if (trusted_frames_ > 0) {
      trusted_frames_ += static_cast<int>(event == PyTrace_CALL) - static_cast<int>(event == PyTrace_RETURN);
      return;
    }
    if (event == PyTrace_EXCEPTION) {
      if (numbers_ != nullptr && !frames_.empty()) numbers_->settle(nullptr, frames_.back().sequel);
      return;
    }
    if (event == PyTrace_CALL) return enter(frame);
    is_lost_ = frames_.empty() || frames_.back().object != frame || ++instructions_ > kMaxInstructions;
    if (is_lost_) return set_trace(outer_function, outer_object_.ptr());
    if (event == PyTrace_RETURN) return leave(argument);
    Frame& top = frames_.back();
    top.offset = braze_frame_offset(frame);
    const Step& step = top.code->steps[top.offset / 2];
    if (numbers_ != nullptr) {
      numbers_->settle(frame, top.sequel);
      numbers_->run(step.effect, step.name.ptr(), frame, top.sequel);
    }
    run(step);
  }

  /// It may also have yielded.
  void leave(PyObject* result) {
    const bool is_conversion = frames_.back().code->is_conversion;
    frames_.pop_back();
    if (numbers_ != nullptr && !frames_.empty() && (is_conversion || !frames_.back().sequel.takes_results))
      numbers_->pin_all(result);
  }

  void enter(PyFrameObject* object) {
    const py::handle frame(reinterpret_cast<PyObject*>(object));
    const Code& code = code_of(frame.attr("f_code"));
    // A subclass of tensors may make another number of the one that it reads.
    if (!frames_.empty()) frames_.back().sequel.reads.reset();
    if (code.steps.empty()) {
      trusted_frames_ = 1;
      return;
    }
    is_lost_ = !InstructionEvents::ask_for(frame);
    const size_t users = code.is_users || frames_.empty() ? frames_.size() : frames_.back().users_frame;
    frames_.push_back({object, &code, frame.attr("f_globals"), frame.attr("f_builtins"), users});
    note_and_hold(Kind::Ran, code.object.ptr());
    note_and_hold(Kind::Key, frames_.back().globals.ptr());
  }

  const Code& code_of(const py::object& object) {
    if (const auto known = codes_.find(object.ptr()); known != codes_.end()) return known->second;
    const py::tuple reading = read_code_(object);
    Code code{object, reading[0].cast<bool>(), reading[1].cast<bool>()};
    for (const py::handle entry : reading[2]) {
      Step& step = code.steps.emplace_back();
      if (entry.is_none()) continue;
      int action = 0;
      std::optional<std::array<int, 4>> effect;
      std::tie(action, step.subject, step.other, step.first_exposed, step.end_exposed, step.name, effect) =
          entry.cast<std::tuple<int, int, int, int, int, py::object, decltype(effect)>>();
      if (effect) {
        const auto [use, operation, first, end] = *effect;
        step.effect = {static_cast<Numbers::Use>(use), static_cast<internal::Operation>(operation), first,
                       end};
      }
      step.action = static_cast<Action>(action);
    }
    return codes_[object.ptr()] = std::move(code);
  }

  PyObject* slot(int number) const { return braze_frame_slot(frames_.back().object, number); }

  void run(const Step& step) {
    PyObject* name = step.name.ptr();
    switch (step.action) {
      case Action::Expose:
        break;
      case Action::Attribute:
        note_attribute(slot(step.subject), name);
        break;
      case Action::Global:
        note(Kind::Key, frames_.back().globals.ptr(), name);
        if (PyDict_GetItem(frames_.back().globals.ptr(), name) == nullptr)
          note_and_hold(Kind::Key, frames_.back().builtins.ptr(), name);
        break;
      case Action::Cell:
        note(Kind::Cell, slot(step.subject));
        break;
      case Action::Item:
        note_item(slot(step.subject), slot(step.other));
        break;
      case Action::Call:
        note_call(step.subject, step.other);
        break;
      case Action::Identity:
        if (!is_scalar(slot(step.subject)) && type_of(slot(step.subject)) == type_of(slot(step.other))) {
          note(Kind::Identified, slot(step.subject));
          note(Kind::Identified, slot(step.other));
        }
        break;
      case Action::Make:
        note_and_hold(Kind::Made, slot(step.subject));
        break;
      case Action::Unknown:
        note(Kind::Unknown, Py_None, name);
        break;
    }
    for (int number = step.first_exposed; number < step.end_exposed; ++number) expose(slot(number));
  }

  void note_attribute(PyObject* object, PyObject* name) {
    if (Py_IS_TYPE(object, &PySuper_Type)) {
      const py::object self = py::handle(object).attr("__self__");
      return note_attribute(self.ptr(), name);
    }
    if (PyMethod_Check(object)) note_attribute(PyMethod_GET_FUNCTION(object), name);
    if (PyUnicode_Check(object) && (is_named(name, "format") || is_named(name, "format_map")))
      note(Kind::Format, Py_None, object);
    if (is_scalar(object)) return;
    note_and_hold(Kind::Instance, type_of(object), name);
    if (PyType_Check(object)) note_and_hold(Kind::Class, object, name);
    // An import gives a module that nothing else leads to.
    PyModule_Check(object) ? note_and_hold(Kind::Attribute, object, name)
                           : note(Kind::Attribute, object, name);
  }

  void note_item(PyObject* container, PyObject* key) {
    if (PyDict_CheckExact(container) && PyUnicode_CheckExact(key)) return note(Kind::Key, container, key);
    expose(container);
    expose(key);
  }

  /// Native code gets the object, and may do with it whatever its type allows.
  void expose(PyObject* object) {
    if (is_scalar(object)) return;
    note(Kind::Exposed, object);
    note_and_hold(Kind::Instance, type_of(object));
    if (PyType_Check(object)) note_and_hold(Kind::Class, object);
    if (PyCFunction_Check(object)) {
      PyObject* self = PyCFunction_GET_SELF(object);
      if (self == nullptr || PyModule_Check(self)) return;
      PyType_Check(self) ? note_and_hold(Kind::Instance, self) : expose(self);
    } else if (type_of(object) == bound_slot_type_.ptr()) {
      const py::object name = py::handle(object).attr("__name__");
      if (is_accessor(name)) note(Kind::Unknown, Py_None, name.ptr());
      expose(py::handle(object).attr("__self__").ptr());
    }
  }

  void note_call(int first, int end) {
    std::vector<PyObject*> operands;
    for (int number = first; number < end; ++number) {
      if (slot(number) != nullptr) operands.push_back(slot(number));
    }
    if (takes_arguments_as_locals(operands.front())) return;
    if (PyType_Check(operands.front())) note_and_hold(Kind::Instance, operands.front());
    for (PyObject* operand : std::span(operands).subspan(note_lookup(operands))) expose(operand);
  }

  /// Handles a call that does what an instruction could have done. Returns how many operands that explains.
  size_t note_lookup(std::span<PyObject*> operands) {
    const py::handle callee(operands.front());
    const auto is_name = [&](size_t i) { return i < operands.size() && PyUnicode_Check(operands[i]); };
    if (operands.size() == 2 && callee.is(vars_)) return note_attribute(operands[1], dict_name_.ptr()), 2;
    if (operands.size() == 2 && callee.is(id_)) return note(Kind::Identified, operands[1], id_name_.ptr()), 2;
    if (operands.size() > 2 && callee.is(dict_get_)) return note_item(operands[1], operands[2]), 3;
    if (is_name(1) && type_of(callee.ptr()) == bound_slot_type_.ptr() && is_accessor(callee.attr("__name__")))
      return note_attribute(callee.attr("__self__").ptr(), operands[1]), 2;
    const bool takes_attribute =
        is_name(2) && (Py_IS_TYPE(callee.ptr(), &PyWrapperDescr_Type)
                           ? is_accessor(callee.attr("__name__"))
                           : std::ranges::any_of(accessors_, [&](auto& f) { return f.is(callee); }));
    return takes_attribute ? (note_attribute(operands[1], operands[2]), 3) : 0;
  }

  /// Returns whether the fact is new.
  bool add(Kind kind, PyObject* subject, PyObject* name) {
    if (!seen_.insert({kind, subject, name}).second) return false;
    const py::handle text = name != nullptr ? name : Py_None;
    names_.append(text);
    const Frame& frame = frames_.back();
    const Frame& users = frames_[frame.users_frame];
    const py::tuple fact = py::make_tuple(static_cast<int>(kind), std::bit_cast<uintptr_t>(subject), text);
    const py::tuple place =
        py::make_tuple(users.code->object, users.offset, frame.code->object, frame.offset);
    if (PyDict_SetDefault(facts_.ptr(), fact.ptr(), place.ptr()) == nullptr) throw py::error_already_set();
    return true;
  }

  void note(Kind kind, PyObject* subject, PyObject* name = nullptr) { add(kind, subject, name); }

  /// For classes, code, modules and their globals, which outlive the call anyway.
  void note_and_hold(Kind kind, PyObject* subject, PyObject* name = nullptr) {
    if (add(kind, subject, name)) held_[py::int_(std::bit_cast<uintptr_t>(subject))] = py::handle(subject);
  }

  py::object read_code_;
  py::dict facts_;
  py::dict held_;
  Numbers* numbers_;
  py::list names_;  ///< No other name may get the address of one that `seen_` has.
  InstructionEvents events_{on_event};
  py::object outer_object_;
  std::unordered_map<const PyObject*, Code> codes_;
  std::unordered_set<Fact, FactHash> seen_;
  std::vector<Frame> frames_;
  int trusted_frames_ = 0;
  int64_t instructions_ = 0;
  bool is_lost_ = false;

  py::module_ builtins_ = py::module_::import("builtins");
  std::array<py::object, 4> accessors_ = {builtins_.attr("getattr"), builtins_.attr("hasattr"),
                                          builtins_.attr("setattr"), builtins_.attr("delattr")};
  py::object vars_ = builtins_.attr("vars");
  py::object id_ = builtins_.attr("id");
  py::object dict_get_ = builtins_.attr("dict").attr("get");
  py::object bound_slot_type_ = py::type::of(py::object(py::none().attr("__eq__")));
  py::str dict_name_ = "__dict__";
  py::str id_name_ = "id";
};

py::tuple trace(const py::object& function, const py::tuple& arguments, py::object read_code, py::dict facts,
                py::dict held, Numbers* numbers) {
  if (current != nullptr) return py::make_tuple(function(*arguments), 0);
  const Tracer tracer(std::move(read_code), std::move(facts), std::move(held), numbers);
  const py::object result = function(*arguments);
  // Left pending, a Ctrl-C would be raised in an audit hook as the tracer is removed, and Python would drop
  // it.
  const Untraced handlers;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  return py::make_tuple(result, tracer.instructions());
}

}  // namespace

Untraced::Untraced() { ++untraced_scopes; }

Untraced::~Untraced() { --untraced_scopes; }

void define_tracer(py::module_& module) {
  module.def("trace", trace);
  // The finalizers that the garbage collector runs are no part of the call that it interrupts.
  module.def("note_collection",
             [](const py::str& phase, py::handle) { is_collecting = is_named(phase, "start"); });
}

}  // namespace braze::python
