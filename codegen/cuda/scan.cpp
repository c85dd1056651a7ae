// Running sums and products. A warp takes a row whose elements lie next to each other, and a thread any
// other. A few long rows are cut into chunks, whose totals a first launch finds.
#include <cmath>

#include "codegen/cuda/block.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen::cuda {
namespace {

using ir::Size;
using mlir::arith::SelectOp;

constexpr int64_t kEnoughThreads = 1 << 16;
constexpr int64_t kFewestStepsInChunk = 16;
constexpr int64_t kTotalBytes = 8;

class Scan {
 public:
  explicit Scan(const Body& body)
      : body_(body),
        combiner_(ir::MoveOp(body.move).getKind() == ir::MoveKind::Running_Sum ? ir::ReduceKind::Sum
                                                                               : ir::ReduceKind::Product),
        dims_(body.split_move()),
        rows_(ir::product(ir::select(body.domain, dims_.shared))),
        length_(body.domain.back()) {
    const int64_t length = length_.hint();
    if (length >= kWarp && body.moved[0].access.stride(std::ssize(body.domain) - 1) == 1) team_ = kWarp;
    // Each chunk adds up the totals before it, which stays in proportion for no more than the root.
    chunks_ = std::max<int64_t>(
        1, std::min({kEnoughThreads / (rows_.hint() * team_), length / (kFewestStepsInChunk * team_),
                     static_cast<int64_t>(std::sqrt(length))}));
    tiles_ = ir::ceil_div(length_, chunks_ * team_);
  }

  KernelPlan plan() const {
    const auto phase = [&](bool is_final) {
      return Phase{ir::ceil_div(threads(), kThreads), 0, std::bind_front(&Scan::emit_phase, *this, is_final)};
    };
    if (chunks_ == 1) return {{phase(true)}};
    return {{phase(false), phase(true)}, rows_ * (chunks_ * kTotalBytes)};
  }

 private:
  Size threads() const { return rows_ * (chunks_ * team_); }

  /// What the team has up to this thread, and in all.
  std::pair<Value, Value> scan_team(const Block& block, Value member, Value own) const {
    Emitter& emit = block.emit;
    Value total = own;
    for (int64_t bit = 1; bit < team_; bit *= 2) {
      const Value other = block.exchange(total, bit);
      const Value is_earlier = emit.equals(emit.make<mlir::arith::AndIOp>(member, emit.index(bit)), 0);
      own = emit.make<SelectOp>(is_earlier, own, emit_combine(emit, combiner_, other, own));
      total = emit_combine(emit, combiner_, total, other);
    }
    return {own, total};
  }

  void emit_phase(bool is_final, const Block& block) const {
    Emitter& emit = block.emit;
    block.for_own_item(threads(), [&](Value item) {
      const Frame frame = block.frame();
      const Values seat = emit.unflatten(item, ir::Shape{chunks_, rows_, team_});
      const Value chunk = seat[0];
      const Value member = seat[2];
      const mlir::Type element = ir::element_of(body_.moved[0].buffer);
      const mlir::Type wide = element.isF32() ? emit.getF64Type() : element;
      const Value identity = emit_identity(emit, combiner_, wide);
      const auto load_if = [&](Value condition, const Pointer& place) {
        const auto load = [&] { return Values{emit_cast(emit, load_scalar(emit, place), wide)}; };
        return emit.choose(condition, load, [&] { return Values{identity}; }).front();
      };
      const auto total_of = [&](Value which) {
        const Value slot = emit.add(emit.multiply(which, rows_), seat[1]);
        return Pointer{Pointer{block.workspace, emit.getI64Type()}.plus(emit, slot).address, wide};
      };

      Values carry = {identity};
      if (is_final && chunks_ > 1) {
        const Value turns = emit.divide(emit.add(chunk, team_ - 1), team_);
        carry = emit.fold(emit.index(0), turns, carry, [&](Value turn, const Values& so_far) {
          const Value other = emit.add(emit.multiply(turn, team_), member);
          const Value is_before =
              emit.make<mlir::arith::CmpIOp>(mlir::arith::CmpIPredicate::ult, other, chunk);
          return Values{emit_combine(emit, combiner_, so_far[0], load_if(is_before, total_of(other)))};
        });
        carry[0] = scan_team(block, member, carry[0]).second;
      }
      Position position(body_.domain.size());
      emit.unflatten_into(position, seat[1], dims_.shared, body_.domain);
      carry = emit.fold(emit.index(0), emit.index(tiles_), carry, [&](Value tile, const Values& so_far) {
        position.back() =
            emit.add(emit.multiply(emit.add(emit.multiply(chunk, tiles_), tile), team_), member);
        const Value exists = is_below(emit, position.back(), length_);
        const Value own = load_if(exists, moved_at(frame, body_.moved[0], position));
        if (!is_final) return Values{emit_combine(emit, combiner_, so_far[0], own)};
        const auto [prefix, total] = scan_team(block, member, own);
        const Value result = emit_cast(emit, emit_combine(emit, combiner_, so_far[0], prefix), element);
        emit.when(exists, [&] { store_scalar(emit, moved_at(frame, body_.moved[1], position), result); });
        return Values{emit_combine(emit, combiner_, so_far[0], total)};
      });
      if (is_final) return;
      const Value total = scan_team(block, member, carry[0]).second;
      emit.when(emit.equals(member, 0), [&] { store_scalar(emit, total_of(chunk), total); });
    });
  }

  const Body& body_;
  ir::ReduceKind combiner_;
  Body::MoveDims dims_;
  Size rows_;
  Size length_;
  int64_t team_ = 1;  ///< The threads of a chunk.
  int64_t chunks_ = 1;
  Size tiles_;  ///< In a chunk, each with an element for each of those.
};

}  // namespace

KernelPlan plan_scan(const Body& body) { return Scan(body).plan(); }

}  // namespace braze::codegen::cuda
