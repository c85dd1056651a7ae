// Gathers and scatters. A thread takes one position through the steps that have to come in order, so a
// scatter needs no atomics and is deterministic. A long scatter has a thread for each position and bucket of
// targets. A first launch then cuts the steps into chunks, and links those of a chunk that fall into one
// bucket.
#include <cmath>

#include "codegen/cuda/block.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen::cuda {
namespace {

using ir::MoveKind;
using ir::Shape;
using ir::Size;

constexpr int64_t kStepsWorthAThread = 8;
constexpr int64_t kFewestStepsForBuckets = 64;
constexpr int64_t kEnoughThreads = 1 << 18;
constexpr int64_t kWordBytes = 8;

class Move {
 public:
  explicit Move(const Body& body)
      : body_(body), kind_(ir::MoveOp(body.move).getKind()), dims_(body.split_move()) {
    const int64_t count = steps().hint();
    if (kind_ == MoveKind::Gather || count < kFewestStepsForBuckets) return;
    const auto root = static_cast<int64_t>(std::sqrt(count));
    // Offsets are multiples of a stride, with which a prime seldom has a factor in common.
    for (const int64_t prime : {7, 17, 37, 67, 127, 251, 509, 1021, 2039, 4093}) {
      if (prime * kStepsWorthAThread <= count && prime <= 2 * root &&
          prime * positions().hint() <= kEnoughThreads)
        buckets_ = prime;
    }
    chunks_ = root;
    list_dims_ = dims_.shared;
    std::erase_if(list_dims_, [&](int64_t dim) { return !body.moved[2].access.depends_on(dim); });
  }

  KernelPlan plan() const {
    const auto phase = [&](Size threads, auto emit) {
      return Phase{ir::ceil_div(threads, kThreads), 0, [*this, threads, emit](const Block& block) {
                     block.for_own_item(threads,
                                        [&](Value item) { (this->*emit)(block, block.frame(), item); });
                   }};
    };
    if (buckets_ == 1) return {{phase(positions(), &Move::walk_all)}};
    return {{phase(lists() * chunks_, &Move::link_chunk), phase(positions() * buckets_, &Move::walk_bucket)},
            lists() * words_of_list() * kWordBytes};
  }

 private:
  Size count_of(const ir::Dims& dims) const { return ir::product(ir::select(body_.domain, dims)); }
  Size positions() const { return count_of(dims_.shared); }
  Size steps() const { return count_of(dims_.ordered); }
  /// Positions that have the same offsets share one.
  Size lists() const { return count_of(list_dims_); }
  /// The count and the first step of each chunk and bucket, and then the next of each step.
  Size words_of_list() const { return (2 * chunks_ * buckets_) + steps(); }

  Pointer list_at(const Block& block, const Position& position) const {
    Emitter& emit = block.emit;
    Value number = emit.index(0);
    for (const int64_t dim : list_dims_)
      number = emit.add(emit.multiply(number, body_.domain[dim]), position[dim]);
    return Pointer{block.workspace, emit.getI64Type()}.plus(emit, emit.multiply(number, words_of_list()));
  }
  Pointer head_in(Emitter& emit, const Pointer& list, Value chunk, Value bucket) const {
    return list.plus(emit, emit.multiply(emit.add(emit.multiply(chunk, buckets_), bucket), 2));
  }
  Pointer next_in(Emitter& emit, const Pointer& list, Value step) const {
    return list.plus(emit, emit.add(step, 2 * chunks_ * buckets_));
  }

  void walk_all(const Block& block, const Frame& frame, Value item) const {
    Position position(body_.domain.size());
    block.emit.unflatten_into(position, item, dims_.shared, body_.domain);
    block.emit.loop(block.emit.index(0), block.emit.index(steps()), 1,
                    [&](Value step) { emit_step(frame, position, step); });
  }

  /// From its last step to its first, so that each chain is in order.
  void link_chunk(const Block& block, const Frame& frame, Value item) const {
    Emitter& emit = block.emit;
    const Values seat = emit.unflatten(item, Shape{lists(), chunks_});
    Position position(body_.domain.size());
    emit.unflatten_into(position, seat[0], list_dims_, body_.domain);
    const Pointer list = list_at(block, position);
    emit.loop(emit.index(0), emit.index(2 * buckets_), 1, [&](Value word) {
      store_scalar(emit, head_in(emit, list, seat[1], emit.index(0)).plus(emit, word), emit.index(0));
    });
    const Size length = ir::ceil_div(steps(), chunks_);
    emit.loop(emit.index(1), emit.index(length + 1), 1, [&](Value back) {
      const Value step = emit.subtract(emit.multiply(emit.add(seat[1], 1), length), back);
      emit.when(is_below(emit, step, steps()), [&] {
        emit.unflatten_into(position, step, dims_.ordered, body_.domain);
        const Value offset = load_scalar(emit, moved_at(frame, body_.moved[2], position));
        const Value bucket =
            emit.remainder(emit.make<mlir::arith::AndIOp>(offset, emit.index(INT32_MAX)), buckets_);
        const Pointer count = head_in(emit, list, seat[1], bucket);
        const Pointer first = count.plus(emit, 1);
        const Values head = {load_scalar(emit, count), load_scalar(emit, first)};
        store_scalar(emit, next_in(emit, list, step), head[1]);
        store_scalar(emit, count, emit.add(head[0], 1));
        store_scalar(emit, first, step);
      });
    });
  }

  void walk_bucket(const Block& block, const Frame& frame, Value item) const {
    Emitter& emit = block.emit;
    const Values seat = emit.unflatten(item, Shape{buckets_, positions()});
    Position position(body_.domain.size());
    emit.unflatten_into(position, seat[1], dims_.shared, body_.domain);
    const Pointer list = list_at(block, position);
    emit.loop(emit.index(0), emit.index(chunks_), 1, [&](Value chunk) {
      const Pointer count = head_in(emit, list, chunk, seat[0]);
      emit.fold(emit.index(0), load_scalar(emit, count), {load_scalar(emit, count.plus(emit, 1))},
                [&](Value, const Values& step) {
                  const Value next = load_scalar(emit, next_in(emit, list, step[0]));
                  emit_step(frame, position, step[0]);
                  return Values{next};
                });
    });
  }

  void emit_step(const Frame& frame, Position position, Value step) const {
    Emitter& emit = frame.emit();
    emit.unflatten_into(position, step, dims_.ordered, body_.domain);
    Pointer source = moved_at(frame, body_.moved[0], position);
    Pointer target = moved_at(frame, body_.moved[1], position);
    Pointer& indexed = kind_ == MoveKind::Gather ? source : target;
    indexed = indexed.plus(emit, load_scalar(emit, moved_at(frame, body_.moved[2], position)));
    Value moved = load_scalar(emit, source);
    if (kind_ == MoveKind::Scatter_Add)
      moved = emit_combine(emit, ir::ReduceKind::Sum, load_scalar(emit, target), moved);
    store_scalar(emit, target, moved);
  }

  const Body& body_;
  MoveKind kind_;
  Body::MoveDims dims_;
  ir::Dims list_dims_;
  int64_t buckets_ = 1;
  int64_t chunks_ = 1;
};

}  // namespace

KernelPlan plan_move(const Body& body) { return Move(body).plan(); }

}  // namespace braze::codegen::cuda
