#pragma once

#include "passes/bands/slicing.h"

namespace braze::passes {

/// Kernels that can all be cut into `count` blocks, such that no block needs what another writes.
class Band {
 public:
  struct Member {
    Sliceable* kernel;
    int64_t dim;
    std::vector<Footprint> footprints;
  };

  explicit Band(ir::Size count) : count_(count) {}

  ir::Size count() const { return count_; }
  const std::vector<Member>& members() const { return members_; }

  /// Appends the kernel, if cutting it along `dim` agrees with the other members.
  bool add(Sliceable& kernel, int64_t dim);
  /// Whether the op has to stay behind some member.
  bool precedes(mlir::Operation* op) const;
  /// For each member, the size of the largest block that it takes from an earlier one.
  ir::Dims passed_bytes() const;
  /// Drops the members behind the last that takes so many bytes, over all blocks, from the others.
  void trim(int64_t bytes);

 private:
  bool any_footprint(llvm::function_ref<bool(const Footprint&)> holds) const;
  bool fits(const Footprint& added) const;

  ir::Size count_;
  std::vector<Member> members_;
};

/// Cuts the kernels along each of the loops, which have the same members, and makes them neighbours. Buffers
/// that only the band uses become private to its blocks, up to `private_bytes` in all.
void mark_band(llvm::ArrayRef<Band> loops, int64_t number, int64_t private_bytes = INT64_MAX);

/// With the buffers out of the way, kernels are neighbours and free to move. Returns the first other op.
mlir::Operation* hoist_allocs(mlir::Block& block);

}  // namespace braze::passes
