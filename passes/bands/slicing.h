#pragma once

#include "ir/access.h"

namespace braze::passes {

/// What one block of a kernel touches of one buffer, through one load or store.
struct Footprint {
  mlir::Value buffer;
  bool writes = false;
  ir::Size shift;  ///< From one block to the next, in elements.
  ir::Index address;
  ir::Shape sizes;

  /// At the hints.
  int64_t bytes() const;
  /// Whether the first of `count` blocks stays clear of where the others go. Then the blocks of all such
  /// footprints with one shift are apart.
  bool is_apart(ir::Size count) const;
};

/// A kernel, for cutting its loop nest into equal blocks that differ only in where their buffers start.
class Sliceable {
 public:
  explicit Sliceable(ir::KernelOp kernel);

  ir::KernelOp kernel() const { return kernel_; }
  const ir::Shape& domain() const { return domain_; }
  /// The dims that it may be cut along, from the outermost in memory on.
  const ir::Dims& dims() const { return dims_; }

  /// Nothing if such blocks do not exist, or would make poor register tiles.
  std::optional<std::vector<Footprint>> footprints(int64_t dim, ir::Size count) const;
  /// Past the last element of the buffer that the kernel may touch.
  ir::Size end_of(mlir::Value buffer) const;
  /// Makes the kernel compute the first block alone.
  void cut(int64_t dim, ir::Size count);

 private:
  struct Transfer {
    mlir::Value buffer;
    bool writes = false;
    ir::Access access;
  };

  bool is_regular_along(int64_t dim) const;
  bool keeps_good_tiles(int64_t dim, const ir::Shape& sizes) const;

  ir::KernelOp kernel_;
  ir::ContractOp contraction_;
  ir::Shape domain_;
  ir::Dims dims_;
  std::vector<Transfer> transfers_;
};

}  // namespace braze::passes
