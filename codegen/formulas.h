#pragma once

#include <unordered_map>

#include "ir/size.h"

namespace braze::codegen {

/// Lists sizes as the runtime evaluates them, each part once.
class FormulaWriter {
 public:
  int64_t place_of(ir::Size size);
  const std::vector<runtime::Formula>& formulas() const { return formulas_; }

 private:
  std::vector<runtime::Formula> formulas_;
  std::unordered_map<int64_t, int64_t> places_;
};

/// Leaves out those that never win, which keeps the formula short.
ir::Size largest(std::vector<ir::Size> sizes);

/// The size of each formula.
std::vector<ir::Size> sizes_of(std::span<const runtime::Formula> formulas);

}  // namespace braze::codegen
