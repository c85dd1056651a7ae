#pragma once

#include <variant>

#include "frontend/execution/executable.h"
#include "frontend/record/signature.h"
#include "frontend/replay/formulas.h"

// Everything that one call did to tensors, in a form that can be compared with another call's and done again.
namespace braze::internal {

/// A position in a cell, in bytes. That of an input counts from the input's first element.
struct Place {
  size_t cell = 0;
  int64_t offset = 0;

  bool operator==(const Place&) const = default;
};

/// Where a tensor starts, given where the offsets of its slot count from.
inline Place place_of(const TensorRef& tensor, const Place& origin) {
  const auto item_bytes = static_cast<int64_t>(c10::elementSize(tensor.dtype));
  return {origin.cell, origin.offset + (tensor.placement.offset.pinned() * item_bytes)};
}

/// A storage that the call used.
struct Cell {
  enum class Origin : uint8_t {
    Input,      ///< An argument, watched state or one of their gradients.
    Outside,    ///< Captured by the host code, or filled by it. A second observation tells which.
    Allocated,  ///< Uninitialised, or the result of an immediate op.
    Program,    ///< A result of a program.
  };

  Origin origin = Origin::Outside;
  WeakStorage storage;
  size_t input = 0;
  size_t references = 0;  ///< To that input's tensor, among the inputs and from TorchScript.
  int64_t start = 0;      ///< Where places count from.
  size_t bytes = 0;
  c10::Device device = c10::kCPU;
  /// The bytes that the call touches, as places.
  int64_t low = 0;
  int64_t high = 0;
  /// What a small cell from outside held when it was first used.
  std::optional<std::string> contents;
  bool written_early = false;  ///< By an immediate op.
  bool written = false;
  /// How many reads come before the first write of it runs.
  size_t reads_before_write = SIZE_MAX;
  /// The last that uses it, apart from the one whose program makes it.
  std::optional<size_t> last_stage;
  bool is_output = false;
  bool outlives_call = false;
  bool is_owned = true;
};

/// An op that ran at once. No pending op came in its way, so it can run before its stage's program.
struct ImmediateOp {
  RecordedOp op;
  Signature signature;
  size_t first_number = 0;
  std::vector<Place> origins;  ///< Of its slots.
  size_t ops_before = 0;       ///< How many of the program's.

  bool operator==(const ImmediateOp& other) const {
    return signature == other.signature && origins == other.origins;
  }
};

/// A copy of memory that LibTorch does not own, into a whole cell.
struct Snapshot {
  Place source;
  size_t cell = 0;

  bool operator==(const Snapshot&) const = default;
};

/// The moment at which an op of the program takes its random state.
struct Drawing {
  c10::Device gpu;
  Draw draw;

  bool operator==(const Drawing&) const = default;
};

/// A copy of one of the program's numbers, into a whole cell on the host.
struct NumberCopy {
  size_t number = 0;
  size_t cell = 0;

  bool operator==(const NumberCopy&) const = default;
};

/// An op that adds one to a counter on the host, as optimizers do for each parameter.
struct Increment {
  Place place;
  c10::ScalarType dtype = c10::kFloat;
  size_t ops_before = 0;
  /// If set, it adds this float times that number of the call, as a _foreach_add_ of counters does.
  std::optional<Place> amount;
  size_t factor = 0;

  bool operator==(const Increment&) const = default;
};

/// The host takes a value from a tensor.
struct Reading {
  Place place;
  c10::ScalarType dtype = c10::kFloat;

  bool operator==(const Reading&) const = default;
};

using Immediate = std::variant<ImmediateOp, Snapshot, Drawing, NumberCopy, Increment, Reading>;

/// What comes up to a flush. An op that cannot wait, and needs pending values, starts the next.
struct Stage {
  struct Slot {
    std::optional<Place> origin;  ///< Unless nobody keeps it.
    c10::ScalarType dtype = c10::ScalarType::Undefined;
    bool is_input = false;

    bool operator==(const Slot&) const = default;
  };

  std::vector<Immediate> immediates;
  /// Null for a last stage without deferred ops.
  std::shared_ptr<Executable> executable;
  Record record;
  std::vector<Slot> slots;
  /// The program's part of the call's numbers.
  size_t first_number = 0;
  size_t number_count = 0;
};

/// Where one of the call's numbers goes.
struct NumberSite {
  NumberUse use;
  size_t cell = 0;  ///< If it is a tensor.
  /// Generated code takes it up to this size.
  double limit = HUGE_VAL;

  /// Otherwise a record would have it as a constant.
  bool is_variable_at(double value) const {
    return use.is_tensor ||
           (std::abs(value) <= limit && (use.type != c10::kLong || (value != 0 && value != 1)));
  }
};

/// A result or a gradient that the call leaves behind.
struct Output {
  enum class Kind : uint8_t { Undefined, Input, EarlierOutput, ViewOfInput, OnCell };

  Kind kind = Kind::Undefined;
  size_t position = 0;  ///< Among the inputs or the outputs.
  Place place;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  ir::Dims sizes;
  ir::Dims strides;
  bool is_inference = false;
  /// It requires grad, but a backward pass inside the call has freed its history.
  bool has_spent_history = false;
  /// Set if it lies on a cell from outside, and so may be a captured tensor itself.
  const c10::TensorImpl* seen_as = nullptr;
};

/// A tensor that is no input, on a cell from outside.
struct Sighting {
  WeakTensor tensor;
  const c10::StorageImpl* storage = nullptr;
  int64_t offset = 0;
  std::vector<int64_t> metadata;
  std::optional<uint32_t> version;
  bool changes_version = false;
};

inline constexpr const char* kUnknownParameters = "it uses parameters of no known module";
inline constexpr const char* kTouchesMemory = "it reads or writes a tensor's memory";
inline constexpr const char* kOtherTensor =
    "it uses a tensor that is no argument, and is another in each call";
inline constexpr const char* kRecordsDiffer = "its records differ from call to call";

struct Observation;

/// The backward pass that is still to come for a result of the call.
struct History {
  size_t result = 0;
  std::vector<size_t> sources;  ///< The inputs that get gradients.
  ir::Dims gradient_strides;
  /// Its inputs are the result's gradient, and then these cells of the call. Those that it does not use are
  /// left out.
  std::vector<std::optional<size_t>> cells;
  std::shared_ptr<const Observation> backward;
};

struct Observation {
  /// Why the call cannot be replayed.
  std::string obstacle;
  /// Set if that is, or may be, another thread's doing. Such a call tells nothing of others.
  bool is_disturbed = false;
  /// Whether a difference from other calls is more likely to come from another thread than from the function.
  bool may_be_accident = false;

  std::vector<Cell> cells;
  std::vector<Stage> stages = {Stage()};
  /// False if ops of the call were recorded, or run by LibTorch, or if it had none to defer.
  bool is_compiled = false;
  /// The devices that it draws on, each with how many reads come before it does.
  std::unordered_map<c10::Device, size_t> generators;

  std::vector<Number> numbers;
  std::vector<NumberSite> sites;  ///< One for each of those.
  std::vector<HostNumber> reads;
  std::vector<std::string> places_of_reads;  ///< In the user's code.
  Tape tape;
  /// The guards' numbers before and after the call, and those among its results.
  std::vector<HostNumber> inputs;
  std::vector<HostNumber> finals;
  std::vector<HostNumber> results;

  /// The results, then the new gradient of each of `gradient_owners`.
  std::vector<Output> outputs;
  std::vector<size_t> gradient_owners;
  size_t first_gradient = 0;           ///< Among the inputs.
  std::vector<size_t> changed_inputs;  ///< Those whose version counters moved.
  std::optional<History> history;
  std::vector<int64_t> result_key;
  std::shared_ptr<const void> result_form;

  std::unordered_map<const c10::TensorImpl*, Sighting> sightings;
};

}  // namespace braze::internal
