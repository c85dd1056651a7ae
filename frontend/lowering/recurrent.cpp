// Unrolls the ops of frontend/record/scan.h. Those that it refuses become loops over one such step.
#include "frontend/lowering/cells.h"
#include "frontend/lowering/matmul.h"

namespace braze::internal {
namespace {

using namespace scan;

/// Steps share their kernels, but each goes through the passes.
constexpr int64_t kMaxUnrolledSteps = 256;

class Unroller {
 public:
  explicit Unroller(Op& op)
      : op_(op),
        cell_(static_cast<Cell>(op.integer(kCell))),
        batch_(op.shape(kState)[0]),
        width_(fixed(op.shape(kState)[1])),
        steps_(op.shape(kSequence)[0].current() / batch_.current()),
        state_(op.value(kState)),
        cells_(op.has(kCells) ? op.value(kCells) : Value()) {
    require(!op.has(kBatchSizes) && op.shape(kSequence)[0] == steps_ * batch_, "its number of steps changes");
    require(steps_ <= kMaxUnrolledSteps || op.is_in_library(), "it has many steps");
  }

  Value forward() {
    const Value weight = transposed(op_.value(kWeight));
    for (int64_t i = 0; i < steps_; ++i) {
      const int64_t time = op_.flag(kReverse) ? steps_ - 1 - i : i;
      Value products = matmul(state_, weight);
      if (op_.has(kBias)) products = products + op_.value(kBias);
      const Forward<Value> next =
          step_forward(cell_, split(read(kSequence, time)), split(products), state_, cells_);
      write({next.state}, kOutputs, time);
      if (op_.has_result(kExtra)) write(next.notes, kExtra, time);
      state_ = next.state;
      cells_ = next.cells;
    }
    return finish();
  }

  Value backward() {
    const Value weight = op_.value(kWeight);
    for (int64_t i = 0; i < steps_; ++i) {
      const int64_t time = op_.flag(kReverse) ? i : steps_ - 1 - i;
      const Backward<Value> of =
          step_backward(cell_, split(read(kNotes, time)), state_ + read(kSequence, time), cells_);
      write(of.inputs, kOutputs, time);
      write(of.products, kExtra, time);
      op_.commit();
      state_ = matmul(op_.read(rows_at(op_.result(of.products.empty() ? kOutputs : kExtra), time)), weight);
      if (of.state) state_ = state_ + of.state;
      cells_ = of.cells;
    }
    return finish();
  }

 private:
  TensorRef rows_at(TensorRef sequence, int64_t time) const {
    sequence.placement.offset += time * batch_ * sequence.placement.step(0);
    sequence.sizes[0] = batch_;
    return sequence;
  }

  Value read(Argument sequence, int64_t time) const {
    return op_.read(rows_at(op_.tensors(sequence).front(), time));
  }

  std::vector<Value> split(Value matrix) const {
    std::vector<Value> parts;
    for (int64_t first = 0; first < fixed(matrix.shape()[1]); first += width_)
      parts.push_back(narrowed(matrix, 1, first, width_));
    return parts;
  }

  /// Side by side.
  void write(const std::vector<Value>& parts, Result sequence, int64_t time) const {
    for (int64_t number = 0; number < std::ssize(parts); ++number) {
      TensorRef target = rows_at(op_.result(sequence), time);
      target.sizes[1] = width_;
      target.placement.offset += number * width_;
      op_.write(parts[number], target);
    }
  }

  Value finish() const {
    op_.set(kLastCells, cells_);
    return state_;
  }

  Op& op_;
  Cell cell_;
  Size batch_;
  int64_t width_;
  int64_t steps_;
  Value state_;
  Value cells_;
};

constexpr Rule kRules[] = {
    {"_scan", [](Op& op) { return Unroller(op).forward(); }},
    {"_scan_backward", [](Op& op) { return Unroller(op).backward(); }},
};

}  // namespace

Rules recurrent_rules() { return kRules; }

}  // namespace braze::internal
