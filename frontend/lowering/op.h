#pragma once

#include "frontend/lowering/lower.h"
#include "frontend/lowering/rules.h"

namespace braze::internal {

using ir::Dims;
using ir::Element;
using ir::Index;
using ir::IndexMap;
using ir::Shape;
using ir::Size;
using ir::Value;

/// Unless `condition` holds, leaves the op to LibTorch; explain() gives the reason.
void require(bool condition, const char* reason);

/// For a size that shapes the graph: the op is left to LibTorch if that is symbolic.
int64_t fixed(Size size);

/// One recorded op, as its rule sees it. Arguments go by their position in the schema.
class Op {
 public:
  Op(const RecordedOp& op, size_t number, GraphMemory& memory) : op_(op), number_(number), memory_(memory) {}

  /// Throws std::invalid_argument, having written nothing, if the op cannot be generated.
  void apply_rule();

  ir::Graph& graph() const { return memory_.graph(); }
  /// Only a library has one. Elsewhere, LibTorch draws before the program runs.
  ir::Buffer random_state() const { return memory_.stand_ins().random_state(); }

  bool is_in_library() const { return memory_.stand_ins().number != nullptr; }
  bool is_on_gpu() const { return op_.device.is_cuda(); }
  /// A number, or a tensor that is not on a GPU.
  bool is_on_host(size_t position) const;
  const std::optional<Draw>& draw() const { return op_.draw; }
  Value run_time_integer(size_t number) { return memory_.read_number(number, Element::I64); }

  /// False for None, an undefined tensor, and a position past the last argument.
  bool has(size_t position) const;
  /// A tensor, or a scalar as a tensor without dims.
  Value value(size_t position);
  Value value(size_t position, Element element) { return cast(value(position), element); }
  /// For the numbers that eager's kernels for 16-bit floats keep in float32.
  Value unrounded(size_t position, Element element) { return value(position, computed_as(element)); }
  /// The argument, or `otherwise` if it is absent.
  Value value_or(size_t position, Element element, double otherwise);
  std::vector<TensorRef> tensors(size_t position) const { return op_.arguments[position].tensors; }
  Value read(const TensorRef& tensor);
  /// Available even for a tensor whose type cannot be read.
  const Shape& shape(size_t position) const;

  /// The type that eager computes in, given these arguments.
  Element promoted(std::initializer_list<size_t> positions) const;

  const c10::IValue& constant(size_t position) const;
  /// An integer that may be symbolic.
  Size size(size_t position) const;
  size_t list_length(size_t position) const { return op_.arguments[position].constant.toListRef().size(); }
  bool is_constant(size_t position, double number) const;
  int64_t integer(size_t position) const { return constant(position).toInt(); }
  double real(size_t position) const { return constant(position).toScalar().toDouble(); }
  bool flag(size_t position) const { return constant(position).toBool(); }
  /// A list of `count` integers, which may be given as one for all.
  Dims integers(size_t position, size_t count) const;
  /// A dim of the argument at `of`.
  int64_t dim(size_t position, size_t of = 0) const;
  /// Dims of the first argument in increasing order. None or an empty list means all.
  Dims axes(size_t position) const;
  /// Whether that index tensor of the op was found in range when it was called.
  bool indices_checked(size_t item = 0) const {
    return std::ranges::find(op_.checked_indices, item, &IndexRange::item) != op_.checked_indices.end();
  }
  bool is_in_place() const { return op_.written != 0; }
  /// The argument in the type of the first result.
  Value as_result(size_t position) { return value(position, result_element()); }
  /// The first argument in that type, which for many ops is a float even for an integer input.
  Value input() { return as_result(0); }

  bool has_result(size_t number) const { return number < op_.results.size() && result(number).has_data(); }
  const TensorRef& result(size_t number = 0) const;
  Element result_element(size_t number = 0) const;
  /// The value is cast, and broadcast or given unit dims, to fit. A result that is not wanted is ignored.
  void set(size_t number, Value value);
  /// Eager leaves the results from `first` on without values, too.
  void leave_unset(size_t first) { first_unset_ = first; }
  void update(size_t position, Value value) { write(value, op_.arguments[position].tensors.front()); }
  void write(Value value, const TensorRef& target);
  /// Does the writes so far now, so that the rule can read its results. It must not refuse the op after this.
  void commit();
  /// For a change that is no write of a value. It comes after the checks.
  void then(std::function<void()> change) { change_ = std::move(change); }
  /// Stops the program, before any later write, if an element of `invalid` is true.
  void check(Value invalid, Check raise) { checks_.emplace_back(invalid, raise); }

 private:
  void require_no_partial_overlap() const;

  const RecordedOp& op_;
  size_t number_;
  GraphMemory& memory_;
  std::vector<std::pair<Value, TensorRef>> writes_;
  std::vector<std::pair<Value, Check>> checks_;
  std::function<void()> change_;
  size_t committed_ = 0;
  size_t first_unset_ = SIZE_MAX;
};

Value concatenated(const std::vector<Value>& pieces, int64_t dim);
Value narrowed(Value x, int64_t dim, Size start, Size length);
/// Dim d of the result is dim order[d] of `x`.
Value permuted(Value x, const Dims& order);

/// The number of elements that a reduction of `value` over `axes` combines.
Size count_over(const Value& value, const Dims& axes);

/// All dims of a batch of images but its channels.
Dims non_channel_axes(int64_t rank);

}  // namespace braze::internal
