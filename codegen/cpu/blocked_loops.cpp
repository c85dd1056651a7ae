#include "codegen/cpu/blocked_loops.h"

namespace braze::codegen {

BlockedLoops::BlockedLoops(ir::Dims dims, ir::Shape sizes, int64_t max_steps, int64_t unroll)
    : dims_(std::move(dims)), sizes_(std::move(sizes)) {
  ir::Size inner_steps = 1;
  for (size_t level = dims_.size(); level-- > 0;) {
    const ir::Size size = sizes_[dims_[level]];
    const ir::Size steps = inner_steps * size;
    if (steps.hint() > max_steps || (level == 0 && !steps.is_constant())) {
      cut_ = level;
      const ir::Size length = larger(1, max_steps / inner_steps);
      if (!steps.is_constant()) piece_length_ = length;
      pieces_ = ir::ceil_div(size, length);
      runs_ = pieces_ * ir::product(ir::select(sizes_, ir::Ints(dims_).first(level)));
      break;
    }
    inner_steps = steps;
  }
  if (!dims_.empty() && sizes_[dims_.back()] % (unroll * (cut_ + 1 == dims_.size() ? pieces_ : 1)) == 0)
    unroll_ = unroll;
}

std::pair<Value, Value> BlockedLoops::bounds_of(Emitter& emit, Value run) const {
  const ir::Size size = sizes_[dims_[cut_]];
  if (pieces_ == 1) return {emit.index(0), emit.index(size)};
  const Value piece = runs_ == pieces_ && !runs_.is_constant() ? run : emit.remainder(run, pieces_);
  if (piece_length_ != 0) {
    const Value first = emit.multiply(piece, piece_length_);
    return {first, emit.min(emit.add(first, piece_length_), size)};
  }
  return {emit.divide(emit.multiply(piece, size), pieces_),
          emit.divide(emit.multiply(emit.add(piece, 1), size), pieces_)};
}

Position BlockedLoops::start_of(Emitter& emit, Value run, Position position) const {
  if (cut_ > 0) emit.unflatten_into(position, emit.divide(run, pieces_), ir::Ints(dims_).first(cut_), sizes_);
  if (pieces_ != 1) position[dims_[cut_]] = bounds_of(emit, run).first;
  return position;
}

Values BlockedLoops::emit_run(Emitter& emit, Value run, Position& position, const Values& initial,
                              Continue body, Wrapper wrapper) const {
  position = start_of(emit, run, position);
  const std::function<Values(size_t, const Values&)> descend = [&](size_t level, const Values& carried) {
    const auto inside = [&](const Values& values) {
      if (level == dims_.size()) return body(values);
      const auto [begin, end] =
          level == cut_ ? bounds_of(emit, run) : std::pair(emit.index(0), emit.index(sizes_[dims_[level]]));
      const int64_t copies = level + 1 == dims_.size() ? unroll_ : 1;
      const auto step = [&](Value counter, Values next) {
        for (int64_t copy = 0; copy < copies; ++copy) {
          position[dims_[level]] = emit.add(emit.multiply(counter, copies), copy);
          next = descend(level + 1, next);
        }
        return next;
      };
      return emit.fold(emit.divide(begin, copies), emit.divide(end, copies), values, step);
    };
    return wrapper ? wrapper(level, carried, inside) : inside(carried);
  };
  Values results = descend(cut_, initial);
  for (const int64_t dim : dims_) position[dim] = nullptr;
  return results;
}

}  // namespace braze::codegen
