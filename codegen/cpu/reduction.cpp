// Short runs are summed in the element type and then added up in float64. A long reduction with few results
// is cut into chunks, which a second phase combines. No cut depends on the number of threads.
#include <bit>

#include "codegen/cpu/blocked_loops.h"
#include "codegen/cpu/kernel.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen {
namespace {

using ir::ceil_div;
using ir::Dims;
using ir::ReduceOp;
using ir::Shape;
using ir::Size;

constexpr int64_t kRunSteps = 64;
constexpr int64_t kChunkElements = 16384;
constexpr int64_t kMaxChunks = 256;
constexpr int64_t kEnoughResults = 64;
constexpr int64_t kMaxPartials = 1 << 18;

mlir::Type total_element(ReduceOp reduce) {
  const mlir::Type element = ir::element_of(reduce);
  return reduce.getKind() == ir::ReduceKind::Sum && element.isF32()
             ? mlir::Float64Type::get(reduce.getContext())
             : element;
}

class ReductionKernel {
 public:
  explicit ReductionKernel(KernelWriter& writer)
      : writer_(writer), body_(writer.body()), reductions_(body_.reductions) {
    Dims is_reduced(body_.domain.size());
    for (const int64_t axis : reductions_.front().getAxes()) is_reduced[axis] = 1;
    sizes_ = body_.loop_sizes(is_reduced);
    lane_ = body_.choose_lane(sizes_, writer.float_lanes());
    steps_ = sizes_;
    Dims dims = body_.dims_by_stride(sizes_);
    if (lane_ >= 0) {
      // Several registers for each accumulator hide the latency of the additions.
      const int64_t spare =
          std::max<int64_t>(1, writer.target().vector_registers / (4 * std::ssize(reductions_)));
      // A symbolic size may leave most of a wide last step empty.
      const int64_t vectors =
          sizes_[lane_].hint() / writer.float_lanes() / (sizes_[lane_].is_constant() ? 1 : 4);
      const int64_t registers = std::clamp<int64_t>(vectors, 1, std::min<int64_t>(4, spare));
      width_ = writer.float_lanes() * static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(registers)));
      steps_[lane_] = ceil_div(sizes_[lane_], width_);
      across_lanes_ = is_reduced[lane_] != 0;
      std::erase(dims, lane_);
      dims.push_back(lane_);
    }
    for (const int64_t dim : dims) (is_reduced[dim] != 0 ? reduced_ : kept_).push_back(dim);
    results_ = ir::product(ir::select(steps_, kept_));
  }

  void write() {
    const BlockedLoops loops(reduced_, steps_, kRunSteps);
    // With lanes along a kept dim, a chunk also keeps a task from striding through all of memory.
    if (results_.hint() < kEnoughResults || !across_lanes_) {
      const int64_t most = std::min(kMaxChunks, kMaxPartials / (results_.hint() * result_width()));
      chunks_ = smaller(loops.runs(), larger(1, smaller(ir::product(sizes_) / kChunkElements, most)));
      if (chunks_.current() == 1) chunks_ = 1;
    }
    writer_.add_phase(chunks_ * results_, body_.worth_of_threads(), [&](const Frame& frame, Value task) {
      const Values counters = frame.emit().unflatten(task, Shape{chunks_, results_});
      for_result(frame.emit(), counters[1], [&](Position& position, const Lanes& lanes) {
        const Values totals = reduce_chunk(frame, loops, counters[0], position, lanes);
        if (chunks_ == 1) return store_results(frame, position, lanes, totals);
        for (const auto [i, total] : llvm::enumerate(totals))
          store_vector(frame.emit(), partial(frame, task, i), total);
      });
    });
    if (chunks_ != 1) write_second_phase();
  }

 private:
  int64_t result_width() const { return across_lanes_ ? 1 : width_; }

  /// Turns the lane dim's step number into an element number, and emits `body` for a whole and a last vector.
  Values for_lanes(Emitter& emit, Position position,
                   llvm::function_ref<Values(Position&, const Lanes&)> body) const {
    position[lane_] = emit.multiply(position[lane_], width_);
    return emit.choose_piece(position[lane_], sizes_[lane_], width_, [&](const Piece& piece) {
      return body(position, {lane_, width_, piece.length, piece.count});
    });
  }

  void for_result(Emitter& emit, Value number, llvm::function_ref<void(Position&, const Lanes&)> body) const {
    Position position(sizes_.size());
    emit.unflatten_into(position, number, kept_, steps_);
    if (across_lanes_ || lane_ < 0) return body(position, {});
    for_lanes(emit, position, [&](Position& at, const Lanes& lanes) {
      body(at, lanes);
      return Values();
    });
  }

  Values identities(Emitter& emit, int64_t width, bool totals) const {
    return llvm::map_to_vector(reductions_, [&](ReduceOp reduce) {
      const mlir::Type element = totals ? total_element(reduce) : ir::element_of(reduce);
      return emit_identity(emit, reduce.getKind(), mlir::VectorType::get({width}, element));
    });
  }

  Values combine(Emitter& emit, const Values& totals, const Values& parts) const {
    Values combined;
    for (auto [reduce, total, part] : llvm::zip(reductions_, totals, parts)) {
      combined.push_back(emit_combine(emit, ReduceOp(reduce).getKind(), total,
                                      emit_cast(emit, part, ir::element_of(total))));
    }
    return combined;
  }

  Values accumulate(const Frame& frame, const Position& position, const Lanes& lanes,
                    const Values& sums) const {
    Emitter& emit = frame.emit();
    Frame::Known known;
    Values terms;
    for (ReduceOp reduce : reductions_) {
      Value term = frame.compute(reduce.getInput(), position, lanes, known);
      if (const Value mask = across_lanes_ ? emit_mask(emit, lanes) : Value()) {
        term = emit.make<mlir::arith::SelectOp>(mask, term,
                                                emit_identity(emit, reduce.getKind(), term.getType()));
      }
      terms.push_back(term);
    }
    frame.perform(body_.stores, position, lanes, known);
    return combine(emit, sums, terms);
  }

  Values reduce_chunk(const Frame& frame, const BlockedLoops& loops, Value chunk, Position& position,
                      const Lanes& lanes) const {
    Emitter& emit = frame.emit();
    const auto reduce_run = [&](Value run) {
      return loops.emit_run(emit, run, position, identities(emit, width_, false), [&](const Values& sums) {
        if (!across_lanes_) return accumulate(frame, position, lanes, sums);
        return for_lanes(emit, position,
                         [&](Position& at, const Lanes& l) { return accumulate(frame, at, l, sums); });
      });
    };
    const auto first_run = [&](Value number) {
      return emit.divide(emit.multiply(number, loops.runs()), chunks_);
    };
    Values totals = loops.runs() == 1
                        ? reduce_run(emit.index(0))
                        : emit.fold(first_run(chunk), first_run(emit.add(chunk, 1)),
                                    identities(emit, width_, true), [&](Value run, const Values& so_far) {
                                      return combine(emit, so_far, reduce_run(run));
                                    });
    for (size_t i = 0; across_lanes_ && i < totals.size(); ++i) {
      totals[i] = emit_combine_lanes(emit, ReduceOp(reductions_[i]).getKind(), totals[i]);
    }
    return totals;
  }

  void store_results(const Frame& frame, const Position& position, const Lanes& lanes,
                     const Values& totals) const {
    Frame::Known known;
    for (auto [reduce, total] : llvm::zip(reductions_, totals)) {
      known[reduce->getResult(0)] = emit_cast(frame.emit(), total, ir::element_of(reduce->getResult(0)));
    }
    frame.perform(body_.reduced_stores, position, lanes, known);
  }

  /// Where the first phase's `task` leaves its total of one reduction.
  Pointer partial(const Frame& frame, Value task, size_t reduction) const {
    Emitter& emit = frame.emit();
    const Value slot =
        emit.add(emit.multiply(task, std::ssize(reductions_)), static_cast<int64_t>(reduction));
    const Pointer start = frame.workspace(emit.getF64Type()).plus(emit, emit.multiply(slot, result_width()));
    return {start.address, total_element(reductions_[reduction])};
  }

  void write_second_phase() {
    const Size partials = chunks_ * results_ * result_width() * std::ssize(reductions_);
    writer_.need_workspace(partials * static_cast<int64_t>(sizeof(double)));
    writer_.add_phase(results_, partials / kChunkElements, [&](const Frame& frame, Value number) {
      Emitter& emit = frame.emit();
      const auto add_chunk = [&](Value chunk, const Values& so_far) {
        const Value task = emit.add(emit.multiply(chunk, results_), number);
        Values parts;
        for (size_t i = 0; i < so_far.size(); ++i)
          parts.push_back(load_vector(emit, partial(frame, task, i), result_width()));
        return combine(emit, so_far, parts);
      };
      const Values totals =
          emit.fold(emit.index(0), emit.index(chunks_), identities(emit, result_width(), true), add_chunk);
      for_result(emit, number, [&](Position& position, const Lanes& lanes) {
        store_results(frame, position, lanes, totals);
      });
    });
  }

  KernelWriter& writer_;
  const Body& body_;
  llvm::SmallVector<ReduceOp> reductions_;
  Shape sizes_;
  Shape steps_;  ///< Like the sizes, but counting vectors along the lane dim.
  Dims kept_;
  Dims reduced_;
  int64_t lane_ = -1;
  int64_t width_ = 1;
  bool across_lanes_ = false;
  Size results_ = 1;  ///< In vectors, unless the lanes are reduced.
  Size chunks_ = 1;
};

}  // namespace

void write_reduction(KernelWriter& writer) { ReductionKernel(writer).write(); }

}  // namespace braze::codegen
