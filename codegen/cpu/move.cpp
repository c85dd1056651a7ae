// A task takes one run of vectors through all positions that have to come in order.
#include "codegen/cpu/kernel.h"
#include "codegen/scalar_rules.h"

namespace braze::codegen {
namespace {

using ir::Dims;
using ir::MoveKind;
using ir::Shape;

constexpr int64_t kTaskLanes = 256;
// Fewer rows are cut in two, so that threads can share them.
constexpr int64_t kEnoughRows = 16;

class MoveKernel {
 public:
  explicit MoveKernel(KernelWriter& writer)
      : writer_(writer),
        kind_(ir::MoveOp(writer.body().move).getKind()),
        transfers_(writer.body().moved),
        sizes_(writer.body().domain) {
    const Body::MoveDims dims = writer.body().split_move();
    shared_ = dims.shared;
    ordered_ = dims.ordered;
    if (shared_.empty()) {
      shared_.push_back(std::ssize(sizes_));
      sizes_.emplace_back(1);
    }
    lane_ = shared_.back();
    width_ = sizes_[lane_] == 1 ? 1 : writer.float_lanes();
    const int64_t rows = ir::product(ir::select(sizes_, shared_)).hint() / sizes_[lane_].hint();
    const int64_t lanes = ir::ceil_div(sizes_[lane_].hint(), rows < kEnoughRows ? 2 : 1);
    // A running sum keeps its total in registers.
    task_lanes_ = is_running() ? width_ : std::min(kTaskLanes, ir::round_up(lanes, width_));
  }

  void write() {
    Shape counts = sizes_;
    counts[lane_] = ir::ceil_div(sizes_[lane_], task_lanes_);
    writer_.add_phase(ir::product(ir::select(counts, shared_)), writer_.body().worth_of_threads(),
                      [&](const Frame& frame, Value task) {
                        Position position(sizes_.size());
                        frame.emit().unflatten_into(position, task, shared_, counts);
                        position[lane_] = frame.emit().multiply(position[lane_], task_lanes_);
                        is_running() ? emit_running(frame, position) : emit_indexed(frame, position);
                      });
  }

 private:
  bool is_running() const { return kind_ >= MoveKind::Running_Sum; }
  ir::Size ordered_steps() const { return ir::product(ir::select(sizes_, ordered_)); }

  void for_each_run(Emitter& emit, Position& position, llvm::function_ref<void(const Lanes&)> body) const {
    const Value first = position[lane_];
    for_each_vector(emit, lane_, sizes_[lane_], width_, first,
                    emit.min(emit.add(first, task_lanes_), sizes_[lane_]),
                    [&](Value lane, const Lanes& lanes) {
                      position[lane_] = lane;
                      body(lanes);
                    });
    position[lane_] = first;
  }

  /// One pointer if the lanes are consecutive, or else one for each.
  Pointer address(const Frame& frame, const Transfer& transfer, const Position& position, const Lanes& lanes,
                  bool is_indexed) const {
    Emitter& emit = frame.emit();
    Pointer pointer = frame.pointer(transfer).plus(emit, emit.evaluate(transfer.access.address, position));
    const ir::Size stride = transfer.access.stride(lane_);
    Value spread = emit.multiply(emit.lane_numbers(width_), stride);
    if (is_indexed) {
      const Transfer& offsets = transfers_[2];
      if (width_ > 1 && offsets.access.depends_on(lane_))
        return pointer.plus(
            emit, emit.add(spread, load(emit, frame.pointer(offsets), offsets.access, position, lanes)));
      pointer =
          pointer.plus(emit, load_scalar(emit, frame.pointer(offsets).plus(
                                                   emit, emit.evaluate(offsets.access.address, position))));
    }
    return stride == 1 || width_ == 1 ? pointer : pointer.plus(emit, spread);
  }

  void emit_indexed(const Frame& frame, Position& position) const {
    Emitter& emit = frame.emit();
    emit.loop(emit.index(0), emit.index(ordered_steps()), 1, [&](Value step) {
      emit.unflatten_into(position, step, ordered_, sizes_);
      for_each_run(emit, position, [&](const Lanes& lanes) {
        const Value mask = emit_mask(emit, lanes);
        const Pointer target = address(frame, transfers_[1], position, lanes, kind_ != MoveKind::Gather);
        Value moved = load_vector(
            emit, address(frame, transfers_[0], position, lanes, kind_ == MoveKind::Gather), width_, mask);
        if (kind_ == MoveKind::Scatter_Add)
          moved = emit_combine(emit, ir::ReduceKind::Sum, load_vector(emit, target, width_, mask), moved);
        store_vector(emit, target, moved, mask);
      });
    });
  }

  void emit_running(const Frame& frame, Position& position) const {
    Emitter& emit = frame.emit();
    const ir::ReduceKind kind =
        kind_ == MoveKind::Running_Sum ? ir::ReduceKind::Sum : ir::ReduceKind::Product;
    const mlir::Type element = ir::element_of(transfers_[0].buffer);
    // As eager does, this keeps a total of floats in float64.
    const mlir::Type wide = element.isF32() ? emit.getF64Type() : element;
    for_each_run(emit, position, [&](const Lanes& lanes) {
      const Value mask = emit_mask(emit, lanes);
      const Values start = {emit_identity(emit, kind, mlir::VectorType::get({width_}, wide))};
      emit.fold(emit.index(0), emit.index(ordered_steps()), start, [&](Value step, const Values& totals) {
        Position here = position;
        emit.unflatten_into(here, step, ordered_, sizes_);
        const Value term = load_vector(emit, address(frame, transfers_[0], here, lanes, false), width_, mask);
        const Value total = emit_combine(emit, kind, totals.front(), emit_cast(emit, term, wide));
        store_vector(emit, address(frame, transfers_[1], here, lanes, false), emit_cast(emit, total, element),
                     mask);
        return Values{total};
      });
    });
  }

  KernelWriter& writer_;
  MoveKind kind_;
  const std::vector<Transfer>& transfers_;
  Shape sizes_;
  Dims shared_;
  Dims ordered_;
  int64_t lane_ = 0;
  int64_t width_ = 1;
  int64_t task_lanes_ = 1;
};

}  // namespace

void write_move(KernelWriter& writer) { MoveKernel(writer).write(); }

}  // namespace braze::codegen
