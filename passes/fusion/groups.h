#pragma once

#include <deque>

#include <llvm/ADT/SetVector.h>

#include "ir/access.h"
#include "passes/target.h"

namespace braze::passes {

/// One op's use of part of a buffer.
struct Touch {
  mlir::Value buffer;
  ir::Interval extent;
  mlir::Operation* op = nullptr;
  bool writes = false;
  /// Set if each position of the group's domain touches its own element, and only once.
  std::optional<ir::Index> address;

  bool conflicts_with(const Touch& other) const;
  /// Whether one loop nest may do both this read and that write.
  bool updates_in_place(const Touch& write, ir::Sizes domain) const {
    return !writes && address && write.address && same_over(domain, *address, *write.address);
  }
};

/// Ops that will run as one kernel, or a single call.
struct Group {
  /// Maps, reductions, a contraction and writes. Reads, views and constants are copied to where they are
  /// used.
  llvm::SmallVector<mlir::Operation*> ops;
  int64_t position = 0;  ///< Groups run in this order.
  ir::Shape domain;
  bool is_call = false;
  bool streams = false;
  ir::ContractOp contraction;
  std::optional<ir::Dims> reduced_axes;
  llvm::SetVector<mlir::Value> inputs;  ///< The values that it loads.
  llvm::SmallVector<Touch> touches;

  bool contracts() const { return contraction != nullptr; }
};

/// Maps that each user computes again, since that is cheaper than storing them.
using Recomputed = llvm::DenseSet<mlir::Operation*>;
Recomputed find_recomputed(mlir::Block& block, const Target& target);

inline bool needs_memory(mlir::Operation* user) { return llvm::isa<ir::ViewOp, ir::ContractOp>(user); }

struct Grouping {
  std::deque<Group> groups;  ///< In the order of their first positions; merging empties some.
  llvm::DenseMap<mlir::Operation*, Group*> group_of;
  llvm::DenseMap<mlir::Operation*, int64_t> position_of;
  Recomputed recomputed;

  /// The group that computes what `value` is a view of, if any.
  Group* producer(mlir::Value value) const {
    return group_of.lookup(ir::behind_views(value).getDefiningOp());
  }
};

/// Starts a group at each write, reduction, contraction, call and shared map, and adds the maps that only it
/// uses.
Grouping form_groups(mlir::Block& block, const Target& target);

/// Reads that their users would perform too late: after a write has changed the buffer.
llvm::SetVector<ir::ReadOp> overtaken_reads(const Grouping& grouping);

/// Joins groups that walk the same domain and share data.
void merge_groups(Grouping& grouping);

/// Replaces the ops of the block by a kernel for each group.
void outline_groups(mlir::Block& block, const Grouping& grouping);

using TouchesByBuffer =
    llvm::MapVector<mlir::Value, llvm::SmallVector<std::pair<const Touch*, const Group*>>>;
TouchesByBuffer touches_by_buffer(const Grouping& grouping);

/// Keeps the time that LLVM spends on one kernel in bounds.
inline constexpr size_t kMaxGroupOps = 128;

}  // namespace braze::passes
