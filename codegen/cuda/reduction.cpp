// Several threads share each result. They lie next to each other if the terms do, and otherwise the results
// do. A long reduction with few results is cut into chunks, which the last of their blocks to end combines.
// The order of a sum is fixed.
#include <bit>

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include "codegen/cuda/block.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen::cuda {
namespace {

using ir::ceil_div;
using ir::Dims;
using ir::ReduceOp;
using ir::Shape;
using ir::Size;

struct Shares {
  int64_t fewest_terms;  ///< Of a thread.
  int64_t fewest_terms_in_chunks;
  int64_t enough_blocks;
};

// By grain. Usually there are about four blocks for each multiprocessor of a large GPU.
constexpr Shares kShares[] = {{4, 16, 512}, {1, 4, 2048}, {16, 64, 128}};
constexpr int64_t kSlotBytes = 8;
constexpr int64_t kMostTotalsInSharedMemory = 8;
constexpr int64_t kMostResultsOfThread = 4;
// The last block works alone.
constexpr int64_t kMostChunksOfThread = 8;
constexpr int64_t kMostGroupsInChunks = 64;

int64_t power_of_two_for(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, kThreads))));
}

class Reduction {
 public:
  Reduction(const Body& body, Grain grain) : body_(body) {
    Dims is_reduced(body.domain.size());
    for (const int64_t axis : ReduceOp(body.reductions.front()).getAxes()) is_reduced[axis] = 1;
    steps_ = body.loop_sizes(is_reduced);
    const Dims dims = body.dims_by_stride(steps_);
    for (const int64_t dim : dims) (is_reduced[dim] != 0 ? reduced_ : kept_).push_back(dim);
    const bool terms_are_adjacent = dims.empty() || is_reduced[dims.back()] != 0;
    int64_t width = dims.empty() ? 1 : lanes_for(body, steps_, dims.back(), grain);
    if (!terms_are_adjacent) results_of_thread_ = width = std::min(width, kMostResultsOfThread);
    if (width > 1) {
      lanes_ = {dims.back(), width, width};
      steps_[lanes_.dim] /= width;
    }
    rows_ = ir::product(ir::select(steps_, kept_));
    terms_ = ir::product(ir::select(steps_, reduced_));
    divide(kShares[static_cast<size_t>(grain)], terms_are_adjacent);
  }

  KernelPlan plan() const {
    const int64_t slots = spans_warps() ? kThreads * std::min(totals(), kMostTotalsInSharedMemory) : 0;
    KernelPlan plan{{{groups_ * chunks_, std::max<int64_t>(slots, chunks_ > 1 ? 1 : 0) * kSlotBytes, *this}}};
    if (chunks_ == 1) return plan;
    plan.workspace_bytes = rows_ * (totals() * chunks_ * kSlotBytes);
    plan.counters = groups_.is_constant() ? groups_.pinned() : kMostGroupsInChunks;
    return plan;
  }

  void operator()(const Block& block) const {
    Emitter& emit = block.emit;
    const Frame frame = block.frame();
    const Value chunk = emit.divide(block.number, groups_);
    const Value group = emit.remainder(block.number, groups_);
    const Values seat =
        emit.unflatten(block.thread, Shape{kThreads / (sharers_ * spacing_), sharers_, spacing_});
    const Value row = emit.add(emit.multiply(group, kThreads / sharers_),
                               emit.add(emit.multiply(seat[0], spacing_), seat[2]));
    const Value exists = is_below(emit, row, rows_);
    const Value is_first = emit.equals(seat[1], 0);

    // The sharers of all chunks take the terms in turns.
    const Values own = to_scalars(
        emit,
        accumulate(emit,
                   {exists, emit.add(emit.multiply(chunk, sharers_), seat[1]), terms_, sharers_ * chunks_},
                   lanes_.width, [&](Value term) { return compute_terms(frame, row, term); }));
    const Values of_chunk = gather(block, own, is_first);
    const Value stores = emit.both(exists, is_first);
    if (chunks_ == 1) return emit.when(stores, [&] { store_results(block, frame, row, of_chunk); });

    emit.when(stores, [&] {
      for (int64_t total = 0; total < totals(); ++total)
        store_scalar(emit, partial(block, total, row, chunk), of_chunk[total]);
    });
    emit.when(block.is_last_of(chunks_, group), [&] {
      const auto load_chunk = [&](Value other) {
        return llvm::map_to_vector<>(llvm::seq(totals()), [&](int64_t total) -> Value {
          const Pointer place = partial(block, total, row, other);
          return emit.make<mlir::LLVM::LoadOp>(place.element, place.address, ir::bytes_of(place.element),
                                               /*isVolatile=*/true);
        });
      };
      const Values of_all =
          gather(block, accumulate(emit, {exists, seat[1], chunks_, sharers_}, 0, load_chunk), is_first);
      emit.when(stores, [&] { store_results(block, frame, row, of_all); });
    });
  }

 private:
  /// Every `stride`th number from `first` on that is below `end`, or none unless the row `exists`.
  struct Turns {
    Value exists;
    Value first;
    Size end;
    int64_t stride;
  };

  void divide(const Shares& shares, bool terms_are_adjacent) {
    const int64_t terms = terms_.hint();
    const int64_t terms_at_once = terms_are_adjacent ? lanes_.width : 1;
    sharers_ = power_of_two_for(terms / ceil_div(shares.fewest_terms, terms_at_once));
    if (!terms_are_adjacent) {
      sharers_ =
          std::min(sharers_, kThreads / std::min(kWarp / lanes_.width, power_of_two_for(rows_.hint())));
      spacing_ = kThreads / sharers_;
    }
    groups_ = ceil_div(rows_, kThreads / sharers_);
    if (ir::KernelOp(body_.kernel).getBand()) return;
    const int64_t groups = ceil_div(rows_.hint(), kThreads / sharers_);
    const int64_t chunks =
        std::min({shares.enough_blocks / groups, kMostChunksOfThread * sharers_,
                  terms / (sharers_ * ceil_div(shares.fewest_terms_in_chunks, lanes_.width))});
    if (chunks > 1 && groups <= kMostGroupsInChunks && groups_ <= kMostGroupsInChunks) chunks_ = chunks;
  }

  bool spans_warps() const { return sharers_ > 1 && sharers_ * spacing_ > kWarp; }
  /// A thread has one for each of its results, and within that for each reduction.
  int64_t totals() const { return results_of_thread_ * std::ssize(body_.reductions); }
  ReduceOp reduction_of(size_t total) const { return body_.reductions[total % body_.reductions.size()]; }
  Value combine(Emitter& emit, size_t total, Value a, Value b) const {
    return emit_combine(emit, reduction_of(total).getKind(), a, b);
  }

  Position position_of(Emitter& emit, Value row, Value term) const {
    Position position(steps_.size());
    emit.unflatten_into(position, row, kept_, steps_);
    if (term) emit.unflatten_into(position, term, reduced_, steps_);
    if (lanes_.width > 1 && position[lanes_.dim])
      position[lanes_.dim] = emit.multiply(position[lanes_.dim], lanes_.width);
    return position;
  }

  Values compute_terms(const Frame& frame, Value row, Value term) const {
    Position position = position_of(frame.emit(), row, term);
    Frame::Known known;
    Values terms;
    for (ReduceOp reduce : body_.reductions)
      terms.push_back(frame.compute(reduce.getInput(), position, lanes_, known));
    frame.perform(body_.stores, position, lanes_, known);
    return terms;
  }

  /// Into a vector for each reduction or, without a width, into a scalar for each total.
  Values accumulate(Emitter& emit, const Turns& turns, int64_t width,
                    llvm::function_ref<Values(Value)> terms_at) const {
    Values start;
    for (int64_t total = 0; total < (width > 0 ? std::ssize(body_.reductions) : totals()); ++total) {
      const Value identity =
          emit_identity(emit, reduction_of(total).getKind(), ir::element_of(reduction_of(total)));
      start.push_back(width > 0 ? emit.splat(identity, width) : identity);
    }
    const Value count =
        emit.divide(emit.subtract(emit.index(turns.end + turns.stride - 1), turns.first), turns.stride);
    return emit.fold(emit.index(0), emit.make<mlir::arith::SelectOp>(turns.exists, count, emit.index(0)),
                     start, [&](Value step, const Values& so_far) {
                       Values next = terms_at(emit.add(turns.first, emit.multiply(step, turns.stride)));
                       for (size_t i = 0; i < next.size(); ++i)
                         next[i] = combine(emit, i, so_far[i], next[i]);
                       return next;
                     });
  }

  Values to_scalars(Emitter& emit, const Values& vectors) const {
    Values scalars;
    for (int64_t lane = 0; lane < lanes_.width; ++lane) {
      for (size_t i = 0; i < vectors.size(); ++i) {
        const Value scalar = emit.make<mlir::vector::ExtractOp>(vectors[i], lane);
        if (lane < results_of_thread_) {
          scalars.push_back(scalar);
        } else {
          scalars[i] = combine(emit, i, scalars[i], scalar);
        }
      }
    }
    return scalars;
  }

  /// The totals of all sharers, in the first of them.
  Values gather(const Block& block, Values totals, Value is_first) const {
    Emitter& emit = block.emit;
    const int64_t span = spacing_ * sharers_;
    int64_t distance = spacing_;
    for (; distance < std::min(span, kWarp); distance *= 2) {
      for (size_t i = 0; i < totals.size(); ++i)
        totals[i] = combine(emit, i, totals[i], block.exchange(totals[i], distance));
    }
    for (int64_t first = 0; spans_warps() && first < std::ssize(totals); first += kMostTotalsInSharedMemory) {
      const auto round = llvm::seq(first, std::min(first + kMostTotalsInSharedMemory, std::ssize(totals)));
      const auto slot = [&](int64_t i, Value thread) {
        return block.shared(totals[i].getType(), (i - first) * kThreads * kSlotBytes).plus(emit, thread);
      };
      if (first > 0) block.barrier();
      for (const int64_t i : round) store_scalar(emit, slot(i, block.thread), totals[i]);
      block.barrier();
      const Value warps =
          emit.make<mlir::arith::SelectOp>(is_first, emit.index(span / distance), emit.index(1));
      totals = emit.fold(emit.index(1), warps, totals, [&](Value warp, Values sums) {
        const Value other = emit.add(block.thread, emit.multiply(warp, distance));
        for (const int64_t i : round) sums[i] = combine(emit, i, sums[i], load_scalar(emit, slot(i, other)));
        return sums;
      });
    }
    return totals;
  }

  Pointer partial(const Block& block, int64_t total, Value row, Value chunk) const {
    Emitter& emit = block.emit;
    const Value slot = emit.add(emit.multiply(emit.add(emit.multiply(chunk, rows_), row), totals()), total);
    return {Pointer{block.workspace, emit.getI64Type()}.plus(emit, slot).address,
            ir::element_of(reduction_of(total))};
  }

  void store_results(const Block& block, const Frame& frame, Value row, llvm::ArrayRef<Value> totals) const {
    Emitter& emit = block.emit;
    Position position = position_of(emit, row, nullptr);
    for (int64_t lane = 0; lane < results_of_thread_; ++lane) {
      if (lane > 0) position[lanes_.dim] = emit.add(position[lanes_.dim], 1);
      Frame::Known known;
      for (ReduceOp reduce : body_.reductions) known[reduce] = emit.splat(totals.consume_front(), 1);
      frame.perform(body_.reduced_stores, position, {}, known);
    }
    if (!block.finish) return;
    const Value first = emit.multiply(row, results_of_thread_);
    emit.loop(first, emit.add(first, results_of_thread_), 1, block.finish);
  }

  const Body& body_;
  Shape steps_;  ///< The sizes of the loops, with that of the lanes in vectors.
  Dims kept_;
  Dims reduced_;
  Lanes lanes_;
  int64_t results_of_thread_ = 1;
  Size rows_;  ///< Each has the results of one thread.
  Size terms_;
  int64_t sharers_ = 1;
  int64_t spacing_ = 1;  ///< Between the threads of a row.
  Size groups_;          ///< Of the rows that a block takes.
  int64_t chunks_ = 1;
};

}  // namespace

KernelPlan plan_reduction(const Body& body, Grain grain) { return Reduction(body, grain).plan(); }

}  // namespace braze::codegen::cuda
