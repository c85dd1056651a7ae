// A thread takes one position through all steps that have to come in order, so a scatter needs no atomics and
// is deterministic. A long scatter has several threads for a position. Each reads all offsets, and acts on
// those that leave its own remainder.

#include "codegen/cuda/block.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen::cuda {
namespace {

using ir::MoveKind;

constexpr int64_t kStepsWorthAThread = 8;
constexpr int64_t kEnoughThreads = 1 << 16;

class Move {
 public:
  explicit Move(const Body& body)
      : body_(body), kind_(ir::MoveOp(body.move).getKind()), dims_(body.split_move()) {
    if (kind_ == MoveKind::Gather || kind_ >= MoveKind::Running_Sum) return;
    // Offsets are multiples of a stride, with which a prime seldom has a factor in common.
    for (const int64_t prime : {3, 7, 17, 37, 127, 251, 1021}) {
      if (prime * kStepsWorthAThread <= steps() && prime * positions() <= kEnoughThreads) sharers_ = prime;
    }
  }

  int64_t threads() const { return sharers_ * positions(); }

  void operator()(const Block& block) const {
    Emitter& emit = block.emit;
    block.for_own_item(threads(), [&](Value item) {
      const Frame frame = block.frame();
      Position position(body_.domain.size());
      const Values seat = emit.unflatten(item, ir::Shape{sharers_, positions()});
      emit.unflatten_into(position, seat[1], dims_.shared, body_.domain);
      const mlir::Type element = ir::element_of(body_.moved[0].buffer);
      Values total;
      if (kind_ >= MoveKind::Running_Sum)
        total = {emit_identity(emit, combiner(), element.isF32() ? emit.getF64Type() : element)};
      emit.fold(emit.index(0), emit.index(steps()), total, [&](Value step, const Values& so_far) {
        emit.unflatten_into(position, step, dims_.ordered, body_.domain);
        if (sharers_ == 1) return emit_step(frame, position, so_far);
        emit.when(emit.equals(emit.subtract(sharer_of(frame, position), seat[0]), 0),
                  [&] { emit_step(frame, position, {}); });
        return Values();
      });
    });
  }

 private:
  int64_t positions() const { return ir::product(ir::select(body_.domain, dims_.shared)).pinned(); }
  int64_t steps() const { return ir::product(ir::select(body_.domain, dims_.ordered)).pinned(); }

  Pointer address_of(const Frame& frame, size_t which, const Position& position) const {
    const Transfer& moved = body_.moved[which];
    return frame.pointer(moved).plus(frame.emit(), frame.emit().evaluate(moved.access.address, position));
  }

  /// The same for all steps of a position that have one target, and mostly for neighbouring positions too.
  Value sharer_of(const Frame& frame, Position position) const {
    Emitter& emit = frame.emit();
    const Value offset = load_scalar(emit, address_of(frame, 2, position));
    for (const int64_t dim : dims_.shared) position[dim] = nullptr;
    const Value target = emit.add(emit.evaluate(body_.moved[1].access.address, position), offset);
    return emit.remainder(emit.make<mlir::arith::AndIOp>(target, emit.index(INT32_MAX)), sharers_);
  }

  ir::ReduceKind combiner() const {
    return kind_ == MoveKind::Running_Product ? ir::ReduceKind::Product : ir::ReduceKind::Sum;
  }

  Values emit_step(const Frame& frame, const Position& position, Values total) const {
    Emitter& emit = frame.emit();
    const auto address = [&](size_t which) { return address_of(frame, which, position); };
    Pointer source = address(0);
    Pointer target = address(1);
    if (total.empty()) {
      Pointer& indexed = kind_ == MoveKind::Gather ? source : target;
      indexed = indexed.plus(emit, load_scalar(emit, address(2)));
    }
    Value moved = load_scalar(emit, source);
    if (kind_ == MoveKind::Scatter_Add)
      moved = emit_combine(emit, combiner(), load_scalar(emit, target), moved);
    if (!total.empty()) {
      total[0] = emit_combine(emit, combiner(), total[0], emit_cast(emit, moved, total[0].getType()));
      moved = emit_cast(emit, total[0], target.element);
    }
    store_scalar(emit, target, moved);
    return total;
  }

  const Body& body_;
  MoveKind kind_;
  Body::MoveDims dims_;
  int64_t sharers_ = 1;
};

}  // namespace

KernelPlan plan_move(const Body& body) {
  const Move move(body);
  return {{{ir::ceil_div(move.threads(), kThreads), 0, move}}};
}

}  // namespace braze::codegen::cuda
