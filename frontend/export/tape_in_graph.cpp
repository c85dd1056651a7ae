#include "frontend/export/tape_in_graph.h"

namespace braze::internal {
namespace {

using ir::Element;
using ir::Value;

void raise_other_path(bool valid) {
  TORCH_CHECK(valid,
              "with this rate, momentum and state, the optimizer steps in another way than it did in the "
              "export. Export the step again from such a state");
}

}  // namespace

TapeInGraph::TapeInGraph(const Capture& capture, GraphMemory& memory, InputValue input)
    : trace_(capture.trace),
      tape_(trace_.tape),
      memory_(memory),
      input_(std::move(input)),
      inputs_(inputs_of_tape(capture.holdings)),
      checks_(capture.formulas.checks),
      values_(tape_.steps().size()) {
  for (const auto& [use, step] : capture.formulas.bindings) steps_of_uses_[use] = step;
}

Value TapeInGraph::read(const Trace::Read& read) {
  const int32_t slot = trace_.slot_of(read);
  const int64_t offset = slot >= 0 ? read.offset - trace_.slots[slot].origin : 0;
  const ir::Interval extent = slot >= 0 ? memory_.lowering().slots[slot].extent : ir::Interval();
  // No op uses it, so it never changes.
  if (slot < 0 || offset < extent.low.hint() || offset > extent.high.hint())
    return memory_.graph().constant(Element::F64, trace_.values_read()[reads_.size()].value);
  return cast(memory_.read({slot, trace_.slots[slot].dtype, {}, {offset, {}}}), Element::F64);
}

void TapeInGraph::before_op(size_t op) {
  while (reads_.size() < trace_.reads.size() && trace_.reads[reads_.size()].ops_before <= op)
    reads_.push_back(read(trace_.reads[reads_.size()]));
  add_checks(op);
  for (size_t number = 0; number < trace_.fills.size(); ++number) {
    const Trace::Fill& fill = trace_.fills[number];
    const auto step = steps_of_uses_.find(trace_.numbers.size() + number);
    if (fill.ops_before != op || step == steps_of_uses_.end()) continue;
    const c10::ScalarType dtype = trace_.slots[fill.slot].dtype;
    memory_.write(cast(value_of(step->second), element_for(dtype).value_or(Element::F64)),
                  {fill.slot, dtype, {}, {}});
  }
}

void TapeInGraph::add_checks(size_t op) {
  Value invalid;
  std::erase_if(checks_, [&](const Formulas::Check& check) {
    if (std::max(tape_.steps()[check.step].reads_before,
                 tape_.steps()[check.other.value_or(0)].reads_before) > reads_.size())
      return false;
    const Value differs = check.other ? unequal(value_of(check.step), value_of(*check.other))
                                      : unequal(value_of(check.step), tape_.value(check.step));
    invalid = invalid ? invalid | differs : differs;
    return true;
  });
  if (invalid) memory_.add_check(op, invalid, raise_other_path);
}

Value TapeInGraph::number(size_t position) {
  const auto step = steps_of_uses_.find(position);
  return step != steps_of_uses_.end() ? value_of(step->second) : Value();
}

Value TapeInGraph::value_of(Tape::Id step) {
  if (!values_[step]) values_[step] = compute(tape_.steps()[step]);
  return values_[step];
}

Value TapeInGraph::compute(const Tape::Step& step) {
  using enum Operation;
  if (step.operation == Input) return input_(inputs_.at(step.a));
  if (step.operation == Read) return reads_.at(step.a);
  if (step.operation == Constant) return memory_.graph().constant(Element::F64, step.number.value);
  const Value x = value_of(step.a);
  const Value y = value_of(step.b);
  const auto flag = [](Value condition) { return cast(condition, Element::F64); };
  // clang-format off
  switch (step.operation) {
    case Add: return x + y;
    case Subtract: return x - y;
    case Multiply: return x * y;
    case Divide: return x / y;
    case FloorDivide: return ir::map("floor", {x / y});
    case Remainder: return x - (ir::map("floor", {x / y}) * y);
    case Power: return ir::map("pow", {x, y});
    case Less: return flag(x < y);
    case LessOrEqual: return flag(x <= y);
    case Equal: return flag(equal(x, y));
    case Min: return where(y < x, y, x);
    case Max: return where(y > x, y, x);
    case Negate: return -x;
    case Abs: return abs(x);
    case Truncate: return ir::map("trunc", {x});
    case Floor: return ir::map("floor", {x});
    case Ceil: return ir::map("ceil", {x});
    case Round: return ir::map("round", {x});
    case Sqrt: return sqrt(x);
    case Exp: return exp(x);
    case Log: return log(x);
    case Cos: return ir::map("cos", {x});
    case Sin: return ir::map("sin", {x});
    case Tanh: return tanh(x);
    case IsNan: return flag(is_nan(x));
    case IsInf: return flag(equal(abs(x), HUGE_VAL));
    default: return x;
  }
  // clang-format on
}

}  // namespace braze::internal
