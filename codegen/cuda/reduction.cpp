// Several threads share each result. They lie next to each other if the terms do, and otherwise the results
// do. A long reduction with few results is cut into chunks, which a second launch combines. The order of a
// sum is fixed.
#include <bit>

#include "codegen/cuda/block.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen::cuda {
namespace {

using ir::ceil_div;
using ir::Dims;
using ir::ReduceOp;
using ir::Shape;

struct Shares {
  int64_t fewest_terms;  ///< Of a thread.
  int64_t fewest_terms_in_chunks;
  int64_t enough_blocks;
};

// By grain. Usually there are about four blocks for each multiprocessor of a large GPU.
constexpr Shares kShares[] = {{4, 16, 512}, {1, 4, 2048}, {16, 64, 128}};
constexpr int64_t kSlotBytes = 8;

int64_t power_of_two_for(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, kThreads))));
}

/// How blocks and threads divide `results` reductions of `terms` each.
struct Division {
  Division(int64_t result_count, int64_t term_count, bool terms_are_adjacent, bool may_cut,
           const Shares& shares)
      : results(result_count), terms(term_count), sharers(power_of_two_for(terms / shares.fewest_terms)) {
    if (!terms_are_adjacent)
      sharers = std::min(sharers, kThreads / std::min(kWarp, power_of_two_for(results)));
    spacing = terms_are_adjacent ? 1 : kThreads / sharers;
    groups = ceil_div(results, kThreads / sharers);
    if (may_cut)
      chunks = std::max<int64_t>(
          1, std::min(shares.enough_blocks / groups, terms / (sharers * shares.fewest_terms_in_chunks)));
  }

  int64_t shared_bytes() const {
    return sharers > 1 && sharers * spacing > kWarp ? kThreads * kSlotBytes : 0;
  }

  int64_t results;
  int64_t terms;
  int64_t sharers;
  int64_t spacing = 1;  ///< Between the threads of a result.
  int64_t groups = 1;   ///< Of the results that a block takes.
  int64_t chunks = 1;
};

class Reducer {
 public:
  using Terms = llvm::function_ref<Values(Value result, Value term)>;
  using Finish = llvm::function_ref<void(Value result, Value chunk, const Values& totals)>;

  Reducer(const Block& block, const Body& body, const Division& division)
      : block_(block), emit_(block.emit), reductions_(body.reductions), division_(division) {}

  void run(Terms terms_at, Finish finish) const {
    const auto& [results, terms, sharers, spacing, groups, chunks] = division_;
    const Values place = emit_.unflatten(block_.number, Shape{chunks, groups});
    const Values seat =
        emit_.unflatten(block_.thread, Shape{kThreads / (sharers * spacing), sharers, spacing});
    const Value result = emit_.add(emit_.multiply(place[1], kThreads / sharers),
                                   emit_.add(emit_.multiply(seat[0], spacing), seat[2]));
    const Value exists = is_below(emit_, result, results);

    // The sharers of all chunks take the terms in turns.
    const int64_t turn = sharers * chunks;
    const Value first = emit_.add(emit_.multiply(place[0], sharers), seat[1]);
    const Value count = emit_.divide(emit_.subtract(emit_.index(terms + turn - 1), first), turn);
    const Values start = llvm::map_to_vector(reductions_, [&](ReduceOp reduce) {
      return emit_identity(emit_, reduce.getKind(), ir::element_of(reduce));
    });
    Values totals =
        emit_.fold(emit_.index(0), emit_.make<mlir::arith::SelectOp>(exists, count, emit_.index(0)), start,
                   [&](Value step, const Values& so_far) {
                     Values next = terms_at(result, emit_.add(first, emit_.multiply(step, turn)));
                     for (size_t i = 0; i < next.size(); ++i) next[i] = combine(i, so_far[i], next[i]);
                     return next;
                   });
    const Value is_first = emit_.equals(seat[1], 0);
    for (size_t i = 0; i < totals.size(); ++i) totals[i] = gather(i, totals[i], is_first);
    emit_.when(emit_.both(exists, is_first), [&] { finish(result, place[0], totals); });
  }

 private:
  Value combine(size_t reduction, Value a, Value b) const {
    return emit_combine(emit_, ReduceOp(reductions_[reduction]).getKind(), a, b);
  }

  /// The total of all sharers, in the first of them.
  Value gather(size_t reduction, Value total, Value is_first) const {
    const int64_t span = division_.spacing * division_.sharers;
    int64_t distance = division_.spacing;
    for (; distance < std::min(span, kWarp); distance *= 2)
      total = combine(reduction, total, block_.exchange(total, distance));
    if (distance == span) return total;
    const Pointer own = block_.shared(total.getType()).plus(emit_, block_.thread);
    if (reduction > 0) block_.barrier();
    store_scalar(emit_, own, total);
    block_.barrier();
    const auto add_warps = [&] {
      Value sum = total;
      for (int64_t other = distance; other < span; other += distance)
        sum = combine(reduction, sum, load_scalar(emit_, own.plus(emit_, other)));
      return Values{sum};
    };
    return emit_.choose(is_first, add_warps, [&] { return Values{total}; }).front();
  }

  const Block& block_;
  Emitter& emit_;
  llvm::ArrayRef<ReduceOp> reductions_;
  const Division& division_;
};

class Reduction {
 public:
  explicit Reduction(const Body& body) : body_(body) {
    Dims is_reduced(body.domain.size());
    for (const int64_t axis : ReduceOp(body.reductions.front()).getAxes()) is_reduced[axis] = 1;
    sizes_ = body.loop_sizes(is_reduced);
    const Dims dims = body.dims_by_stride(sizes_);
    for (const int64_t dim : dims) (is_reduced[dim] != 0 ? reduced_ : kept_).push_back(dim);
    terms_are_adjacent_ = dims.empty() || is_reduced[dims.back()] != 0;
  }

  KernelPlan plan(const Shares& shares) const {
    const int64_t results = ir::product(ir::select(sizes_, kept_)).pinned();
    const Division first(results, ir::product(ir::select(sizes_, reduced_)).pinned(), terms_are_adjacent_,
                         /*may_cut=*/!ir::KernelOp(body_.kernel).getBand(), shares);
    KernelPlan plan{{{first.groups * first.chunks, first.shared_bytes(),
                      std::bind_front(&Reduction::emit_first, *this, first)}}};
    if (first.chunks == 1) return plan;
    const Division second(results, first.chunks, /*terms_are_adjacent=*/true, /*may_cut=*/false, shares);
    plan.phases.push_back(
        {second.groups, second.shared_bytes(), std::bind_front(&Reduction::emit_second, *this, second)});
    plan.workspace_bytes = std::ssize(body_.reductions) * results * first.chunks * kSlotBytes;
    return plan;
  }

 private:
  Position position_of(Emitter& emit, Value result) const {
    Position position(sizes_.size());
    emit.unflatten_into(position, result, kept_, sizes_);
    return position;
  }

  Pointer partial(const Block& block, size_t reduction, Value result, Value chunk, int64_t chunks) const {
    Emitter& emit = block.emit;
    const Value row =
        emit.add(emit.multiply(result, std::ssize(body_.reductions)), static_cast<int64_t>(reduction));
    return {
        block.workspace(emit.getI64Type()).plus(emit, emit.add(emit.multiply(row, chunks), chunk)).address,
        ir::element_of(ReduceOp(body_.reductions[reduction]))};
  }

  void store_results(const Frame& frame, Value result, const Values& totals) const {
    Frame::Known known;
    for (auto [reduce, total] : llvm::zip(body_.reductions, totals))
      known[reduce->getResult(0)] = frame.emit().splat(total, 1);
    frame.perform(body_.reduced_stores, position_of(frame.emit(), result), {}, known);
  }

  void emit_first(const Division& division, const Block& block) const {
    Emitter& emit = block.emit;
    const Frame frame = block.frame();
    const auto terms_at = [&](Value result, Value term) {
      Position position = position_of(emit, result);
      emit.unflatten_into(position, term, reduced_, sizes_);
      Frame::Known known;
      Values terms;
      for (ReduceOp reduce : body_.reductions)
        terms.push_back(only_lane(emit, frame.compute(reduce.getInput(), position, {}, known)));
      frame.perform(body_.stores, position, {}, known);
      return terms;
    };
    Reducer(block, body_, division).run(terms_at, [&](Value result, Value chunk, const Values& totals) {
      if (division.chunks == 1) return store_results(frame, result, totals);
      for (size_t i = 0; i < totals.size(); ++i)
        store_scalar(emit, partial(block, i, result, chunk, division.chunks), totals[i]);
    });
  }

  void emit_second(const Division& division, const Block& block) const {
    const auto terms_at = [&](Value result, Value chunk) {
      Values terms;
      for (size_t i = 0; i < body_.reductions.size(); ++i)
        terms.push_back(load_scalar(block.emit, partial(block, i, result, chunk, division.terms)));
      return terms;
    };
    Reducer(block, body_, division).run(terms_at, [&](Value result, Value, const Values& totals) {
      store_results(block.frame(), result, totals);
    });
  }

  const Body& body_;
  Shape sizes_;
  Dims kept_;
  Dims reduced_;
  bool terms_are_adjacent_ = true;
};

}  // namespace

KernelPlan plan_reduction(const Body& body, Grain grain) {
  return Reduction(body).plan(kShares[static_cast<size_t>(grain)]);
}

}  // namespace braze::codegen::cuda
