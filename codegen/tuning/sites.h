#pragma once

#include <set>

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include "ir/knobs.h"

namespace braze::codegen {

/// The knobs of each site.
using Choices = std::vector<ir::Knobs>;

/// Contractions of one shape and kind form a site, and are tuned together.
class Sites {
 public:
  /// Marks the contractions, so that clones of the function and the kernels made from it tell their sites.
  explicit Sites(mlir::func::FuncOp function);

  size_t size() const { return is_convolution_.size(); }
  bool is_convolution(size_t site) const { return is_convolution_[site]; }
  /// Equal for functions with the same sites.
  const std::string& key() const { return key_; }

  static void apply(const Choices& choices, mlir::func::FuncOp function);
  /// The site that a kernel computes or copies operands for, or all those of its band.
  static std::set<size_t> of(mlir::Operation* step);

 private:
  std::vector<bool> is_convolution_;
  std::string key_;
};

}  // namespace braze::codegen
