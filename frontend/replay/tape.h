#pragma once

#include <span>

#include <braze/internal/flat.h>

namespace braze::internal {

/// As Python has them. A comparison gives 0 or 1.
enum class Operation : uint8_t {
  Input,
  Read,
  Constant,
  // Of two operands.
  Add,
  Subtract,
  Multiply,
  Divide,
  FloorDivide,
  Remainder,
  Power,
  Less,
  LessOrEqual,
  Equal,
  Min,
  Max,
  // Of one.
  Negate,
  Abs,
  ToReal,
  Truncate,
  Floor,
  Ceil,
  Round,
  Sqrt,
  Exp,
  Log,
  Cos,
  Sin,
  Tanh,
  IsNan,
  IsInf
};

/// Up to here, a double holds every integer.
inline constexpr int64_t kLargestHostInteger = (int64_t{1} << 53) - 1;

inline bool same_bits(double a, double b) { return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b); }

/// What the host code of one call did with the numbers that may change: its inputs, such as a rate, and those
/// that it read from tensors, such as a step count.
class BRAZE_EXPORT Tape {
 public:
  using Id = uint32_t;

  struct Step {
    Operation operation = Operation::Constant;
    /// The operands, which are earlier steps; a unary step has one twice. `a` also numbers an input or a
    /// read.
    Id a = 0;
    Id b = 0;
    HostNumber number;
    /// So many reads have to be done before it can be computed.
    size_t reads_before = 0;

    bool has_operands() const { return operation > Operation::Constant; }
    /// Nothing where Python would raise or give another type, or where an integer grows too large.
    std::optional<double> compute(double x, double y) const;
  };
  /// The code has gone by this step's very value, at that place.
  struct Pin {
    Id step = 0;
    std::string place;
  };

  Id input(HostNumber number, std::string name);
  Id read(size_t position, HostNumber number);
  Id constant(HostNumber number);
  /// Equal steps are made once. Nothing if the step fails.
  std::optional<Id> apply(Operation operation, Id a, Id b);

  void pin(Id step, c10::function_ref<std::string()> place);
  /// Its value has gone to an op.
  void sink(Id step);
  bool has_read(size_t position) const;
  /// Whether some values of the inputs and reads would make the step fail.
  bool may_fail(Id step) const;
  /// The inputs and reads that it follows from, in order.
  std::vector<Id> sources_of(Id step) const;
  const std::string& name_of_input(size_t position) const { return names_[position]; }

  const std::vector<Step>& steps() const { return steps_; }
  const std::vector<Pin>& pins() const { return pins_; }
  const std::vector<Id>& sinks() const { return sinks_; }
  double value(Id step) const { return steps_[step].number.value; }

  /// Whether the two calls have done the same arithmetic, and taken the same branches.
  bool has_path_of(const Tape& other) const;

  /// What each input's place holds after the call, and the numbers among the results.
  std::vector<Id> finals;
  std::vector<Id> results;
  /// Set if it is written from knowledge of the code, and not traced. Then a sink may be unused.
  bool is_model = false;

 private:
  Id add(const Step& step);

  std::vector<Step> steps_;
  std::vector<Pin> pins_;
  std::vector<Id> sinks_;
  std::vector<std::string> names_;
  std::map<std::tuple<Operation, Id, Id, uint64_t, bool>, Id> known_;
};

}  // namespace braze::internal
