#include "passes/bands/band.h"

#include "passes/target.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Operation;
using mlir::Value;

// A block in shorter pieces would crowd into a few cache sets.
constexpr int64_t kShortestPiece = 1024;

/// A buffer that nothing outside the band uses needs room for only one block on each thread.
std::optional<Size> private_size(Value buffer, const std::vector<Band::Member>& members) {
  Size size;
  for (Operation* user : buffer.getUsers()) {
    const auto member =
        llvm::find_if(members, [&](const Band::Member& m) { return m.kernel->kernel() == user; });
    if (member == members.end()) return std::nullopt;
    size = larger(size, member->kernel->end_of(buffer));
  }
  return buffer.getDefiningOp() != nullptr && 2 * size.hint() <= size_of(buffer).hint() ? std::optional(size)
                                                                                        : std::nullopt;
}

}  // namespace

bool Band::any_footprint(llvm::function_ref<bool(const Footprint&)> holds) const {
  return llvm::any_of(members_, [&](const Member& member) { return llvm::any_of(member.footprints, holds); });
}

bool Band::fits(const Footprint& added) const {
  const bool is_written =
      any_footprint([&](const Footprint& other) { return other.buffer == added.buffer && other.writes; });
  return !is_written || !any_footprint([&](const Footprint& other) {
    return other.buffer == added.buffer && (other.shift != added.shift || !other.is_apart(count_));
  });
}

bool Band::add(Sliceable& kernel, int64_t dim) {
  std::optional<std::vector<Footprint>> footprints = kernel.footprints(dim, count_);
  if (!footprints) return false;
  members_.push_back({&kernel, dim, std::move(*footprints)});
  if (llvm::all_of(members_.back().footprints, [&](const Footprint& footprint) { return fits(footprint); }))
    return true;
  members_.pop_back();
  return false;
}

bool Band::precedes(Operation* op) const {
  return any_footprint([&](const Footprint& footprint) {
    return llvm::any_of(op->getOpOperands(), [&](mlir::OpOperand& use) {
      return use.get() == footprint.buffer && (footprint.writes || may_write(op, use.getOperandNumber()));
    });
  });
}

Dims Band::passed_bytes() const {
  Dims passed;
  llvm::SmallDenseSet<Value> written;
  for (const Member& member : members_) {
    int64_t& most = passed.emplace_back();
    for (const Footprint& footprint : member.footprints) {
      if (!footprint.writes && footprint.shift.hint() >= kShortestPiece && written.contains(footprint.buffer))
        most = std::max(most, footprint.bytes());
    }
    for (const Footprint& footprint : member.footprints) {
      if (footprint.writes) written.insert(footprint.buffer);
    }
  }
  return passed;
}

void Band::trim(int64_t bytes) {
  for (Dims passed = passed_bytes(); !passed.empty() && passed.back() * count_.hint() < bytes;
       passed.pop_back())
    members_.pop_back();
}

void mark_band(llvm::ArrayRef<Band> loops, int64_t number, int64_t private_bytes) {
  const std::vector<Band::Member>& members = loops.front().members();
  const bool is_limited = private_bytes != INT64_MAX;
  Shape counts;
  for (const Band& loop : loops) {
    counts.push_back(loop.count());
    for (const Band::Member& member : loop.members()) member.kernel->cut(member.dim, loop.count());
  }
  for (const auto [position, member] : llvm::enumerate(members)) {
    KernelOp kernel = member.kernel->kernel();
    if (&member != &members.back()) kernel->moveBefore(members.back().kernel->kernel());
    Shape shifts;
    for (const Value buffer : kernel.getBuffers()) {
      auto alloc = buffer.getDefiningOp<AllocOp>();
      const std::optional<Size> size = private_size(buffer, members);
      const int64_t bytes =
          round_up(size.value_or(0).hint() * bytes_of(element_of(buffer)), kBufferAlignment);
      if (size && !alloc.getPerThread() && bytes <= private_bytes && (size->is_constant() || !is_limited)) {
        alloc.setPerThread(size);
        private_bytes -= bytes;
      }
      for (const Band& loop : loops)
        shifts.push_back(
            alloc && alloc.getPerThread()
                ? 0
                : std::ranges::find(loop.members()[position].footprints, buffer, &Footprint::buffer)->shift);
    }
    kernel.setBand(number);
    kernel.setCounts(llvm::ArrayRef(counts));
    kernel.setShifts(llvm::ArrayRef(shifts));
  }
}

Operation* hoist_allocs(mlir::Block& block) {
  Operation* first = &*llvm::find_if_not(block, llvm::IsaPred<AllocOp>);
  for (AllocOp alloc : llvm::to_vector(block.getOps<AllocOp>())) alloc->moveBefore(first);
  return first;
}

}  // namespace braze::passes
