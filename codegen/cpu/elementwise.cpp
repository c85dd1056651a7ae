// A task is a block of rows by lanes. Accesses that are consecutive along the rows instead of the lanes go
// through a transposed copy of the block on the stack.
#include "codegen/cpu/kernel.h"
#include "codegen/cpu/transpose.h"

namespace braze::codegen {
namespace {

using ir::ceil_div;
using ir::Dims;
using ir::Shape;

constexpr int64_t kTaskElements = 4096;
// With more loads and stores than this, tasks get fewer elements.
constexpr int64_t kUsualStreams = 8;
constexpr int64_t kStagedLanes = 256;
constexpr int64_t kPrefetchedElements = 2048;
constexpr int64_t kRowsAhead = 2;

class ElementwiseKernel {
 public:
  explicit ElementwiseKernel(KernelWriter& writer)
      : writer_(writer), body_(writer.body()), width_(writer.float_lanes()) {
    sizes_ = body_.loop_sizes(Dims(body_.domain.size()));
    lane_ = body_.choose_lane(sizes_, width_);
    outer_ = body_.dims_by_stride(sizes_);
    std::erase(outer_, lane_);
    choose_rows();
    // A dim of one step stands in for a missing lane or row dim.
    for (int64_t* dim : {&lane_, &row_}) {
      if (*dim >= 0) continue;
      *dim = std::ssize(sizes_);
      sizes_.emplace_back(1);
    }
    if (sizes_[lane_] == 1) width_ = 1;
    const bool has_fixed_lanes = sizes_[lane_].is_constant();
    const int64_t lanes = sizes_[lane_].hint();
    if (body_.has_long_chains() && lanes >= (has_fixed_lanes ? 4 : 16) * width_) width_ *= 2;
    std::erase(outer_, row_);

    const bool stages = !staged_loads_.empty() || !staged_stores_.empty();
    const int64_t streams = std::ssize(body_.loads) + std::ssize(body_.stores);
    const int64_t elements = stages ? kTaskElements : kTaskElements / ceil_div(streams, kUsualStreams);
    const int64_t lane_blocks = ceil_div(lanes, stages ? kStagedLanes : elements);
    block_lanes_ = ir::round_up(ceil_div(lanes, lane_blocks), width_);
    block_rows_ = std::max<int64_t>(1, elements / block_lanes_);
    if (stages) block_rows_ = std::max(width_, block_rows_ / width_ * width_);
    if (sizes_[row_].is_constant()) block_rows_ = std::min(block_rows_, sizes_[row_].pinned());
    if (!has_fixed_lanes && !stages) block_lanes_ = ir::round_up(elements, width_);
  }

  void write() {
    Shape counts = sizes_;
    counts[lane_] = ceil_div(sizes_[lane_], block_lanes_);
    counts[row_] = ceil_div(sizes_[row_], block_rows_);
    Dims dims = outer_;
    dims.insert(dims.end(), {row_, lane_});
    writer_.add_phase(ir::product(counts), body_.worth_of_threads(), [&](const Frame& frame, Value task) {
      Emitter& emit = frame.emit();
      const auto corner_of = [&](Value number) {
        Position corner(sizes_.size());
        emit.unflatten_into(corner, number, dims, counts);
        corner[row_] = emit.multiply(corner[row_], block_rows_);
        corner[lane_] = emit.multiply(corner[lane_], block_lanes_);
        return corner;
      };
      prefetch_staged(frame,
                      corner_of(emit.add(task, ceil_div(kPrefetchedElements, block_rows_ * block_lanes_))));
      emit_block(frame, corner_of(task));
    });
  }

 private:
  void choose_rows() {
    for (const Transfer& transfer : llvm::concat<const Transfer>(body_.loads, body_.stores)) {
      if (lane_ >= 0 && row_ < 0) row_ = transposable_dim(transfer, sizes_, lane_);
    }
    const auto is_staged = [&](const Transfer& t) {
      return row_ >= 0 && transposable_dim(t, sizes_, lane_) == row_;
    };
    std::ranges::copy_if(body_.loads, std::back_inserter(staged_loads_), is_staged);
    for (const Transfer& store : body_.stores)
      (is_staged(store) ? staged_stores_ : direct_stores_).push_back(store);
    if (row_ < 0 && !outer_.empty()) row_ = outer_.back();
  }

  /// A transposed block is many short pieces, more than the hardware can follow.
  void prefetch_staged(const Frame& frame, const Position& corner) const {
    Emitter& emit = frame.emit();
    for (const Transfer& t : llvm::concat<const Transfer>(staged_loads_, staged_stores_)) {
      if (!is_worth_prefetching(t)) continue;
      const Pointer start = frame.pointer(t).plus(emit, emit.evaluate(t.access.address, corner));
      emit.loop(emit.index(0), emit.index(smaller(block_lanes_, sizes_[lane_])), 1, [&](Value lane) {
        prefetch(emit, start.plus(emit, emit.multiply(lane, t.access.stride(lane_))), block_rows_);
      });
    }
  }

  /// The rows of such a block are too short for the hardware as well.
  void prefetch_rows(const Frame& frame, Position position) const {
    Emitter& emit = frame.emit();
    position[row_] = emit.add(position[row_], kRowsAhead);
    llvm::SmallDenseSet<Value> fetched;
    for (const Transfer& t : llvm::concat<const Transfer>(body_.loads, direct_stores_)) {
      if (t.access.is_strided() && t.access.stride(lane_) == 1 &&
          t.access.stride(row_).hint() > block_lanes_ && is_worth_prefetching(t) &&
          fetched.insert(t.buffer).second)
        prefetch(emit, frame.pointer(t).plus(emit, emit.evaluate(t.access.address, position)), width_);
    }
  }

  void emit_block(const Frame& frame, const Position& corner) {
    Emitter& emit = frame.emit();
    const Value row_end = emit.min(emit.add(corner[row_], block_rows_), sizes_[row_]);
    const Value lane_end = emit.min(emit.add(corner[lane_], block_lanes_), sizes_[lane_]);
    const auto length = [&](int64_t dim, int64_t block, Value end) {
      return is_surely_at_most(sizes_[dim], block) ? emit.index(sizes_[dim])
                                                   : emit.subtract(end, corner[dim]);
    };
    const Value rows = length(row_, block_rows_, row_end);
    const Value lanes = length(lane_, block_lanes_, lane_end);
    const int64_t vector_bytes = writer_.target().vector_bytes;
    const auto in_memory = [&](const Transfer& t) {
      return Matrix{frame.pointer(t).plus(emit, emit.evaluate(t.access.address, corner)),
                    t.access.stride(lane_)};
    };
    llvm::DenseMap<const Transfer*, Matrix> stages;
    for (const Transfer& t : llvm::concat<const Transfer>(staged_loads_, staged_stores_)) {
      stages[&t] = {emit_scratch(emit, ir::element_of(t.value), block_rows_ * block_lanes_), block_lanes_};
    }

    for (const Transfer& t : staged_loads_)
      emit_transpose(emit, vector_bytes, in_memory(t), stages[&t], lanes, rows);
    Position position = corner;
    emit.loop(corner[row_], row_end, 1, [&](Value row) {
      position[row_] = row;
      for_each_vector(
          emit, lane_, sizes_[lane_], width_, corner[lane_], lane_end, [&](Value lane, const Lanes& active) {
            position[lane_] = lane;
            const auto staged = [&](const Transfer& t) {
              const Value row_start = emit.multiply(emit.subtract(row, corner[row_]), block_lanes_);
              return stages[&t].start.plus(emit, emit.add(row_start, emit.subtract(lane, corner[lane_])));
            };
            if (!stages.empty()) prefetch_rows(frame, position);
            Frame::Known known;
            for (const Transfer& t : staged_loads_)
              known[t.value] = load_vector(emit, staged(t), width_, emit_mask(emit, active));
            for (const Transfer& t : staged_stores_)
              store_vector(emit, staged(t), frame.compute(t.value, position, active, known));
            frame.perform(direct_stores_, position, active, known);
          });
    });
    for (const Transfer& t : staged_stores_)
      emit_transpose(emit, vector_bytes, stages[&t], in_memory(t), rows, lanes);
  }

  KernelWriter& writer_;
  const Body& body_;
  int64_t width_;
  Shape sizes_;
  int64_t lane_ = -1;
  int64_t row_ = -1;
  Dims outer_;
  int64_t block_lanes_ = 0;
  int64_t block_rows_ = 0;
  std::vector<Transfer> staged_loads_;
  std::vector<Transfer> staged_stores_;
  std::vector<Transfer> direct_stores_;
};

}  // namespace

void write_elementwise(KernelWriter& writer) { ElementwiseKernel(writer).write(); }

}  // namespace braze::codegen
