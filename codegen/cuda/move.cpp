// A thread takes one position through all steps that have to come in order, so a scatter needs no atomics and
// is deterministic.
#include "codegen/cuda/block.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen::cuda {
namespace {

using ir::MoveKind;

class Move {
 public:
  explicit Move(const Body& body)
      : body_(body), kind_(ir::MoveOp(body.move).getKind()), dims_(body.split_move()) {}

  int64_t threads() const { return ir::product(ir::select(body_.domain, dims_.shared)); }

  void operator()(const Block& block) const {
    Emitter& emit = block.emit;
    block.for_own_item(threads(), [&](Value item) {
      const Frame frame = block.frame();
      Position position(body_.domain.size());
      emit.unflatten_into(position, item, dims_.shared, body_.domain);
      const mlir::Type element = ir::element_of(body_.moved[0].buffer);
      Values total;
      if (kind_ >= MoveKind::Running_Sum)
        total = {emit_identity(emit, combiner(), element.isF32() ? emit.getF64Type() : element)};
      emit.fold(emit.index(0), emit.index(ir::product(ir::select(body_.domain, dims_.ordered))), total,
                [&](Value step, const Values& so_far) {
                  emit.unflatten_into(position, step, dims_.ordered, body_.domain);
                  return emit_step(frame, position, so_far);
                });
    });
  }

 private:
  ir::ReduceKind combiner() const {
    return kind_ == MoveKind::Running_Product ? ir::ReduceKind::Product : ir::ReduceKind::Sum;
  }

  Values emit_step(const Frame& frame, const Position& position, Values total) const {
    Emitter& emit = frame.emit();
    const auto address = [&](size_t which) {
      return frame.pointer(body_.moved[which])
          .plus(emit, emit.evaluate(body_.moved[which].access.address, position));
    };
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
};

}  // namespace

KernelPlan plan_move(const Body& body) {
  const Move move(body);
  return {{{ir::ceil_div(move.threads(), kThreads), 0, move}}};
}

}  // namespace braze::codegen::cuda
