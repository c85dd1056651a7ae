#include "codegen/formulas.h"

#include <numeric>

namespace braze::codegen {

using Kind = runtime::Formula::Kind;

int64_t FormulaWriter::place_of(ir::Size size) {
  if (const auto known = places_.find(size.word()); known != places_.end()) return known->second;
  const auto [kind, first, second] = size.parts();
  formulas_.push_back(kind <= Kind::Symbol ? runtime::Formula{kind, first.word()}
                                           : runtime::Formula{kind, place_of(first), place_of(second)});
  return places_[size.word()] = std::ssize(formulas_) - 1;
}

ir::Size largest(std::vector<ir::Size> sizes) {
  std::ranges::sort(sizes, std::greater(), &ir::Size::current);
  std::vector<ir::Size> rivals = {0};
  for (const ir::Size size : sizes) {
    if (std::ranges::none_of(rivals, [&](ir::Size rival) { return is_surely_at_most(size, rival); }))
      rivals.push_back(size);
  }
  return std::accumulate(rivals.begin(), rivals.end(), ir::Size(), ir::larger);
}

std::vector<ir::Size> sizes_of(std::span<const runtime::Formula> formulas) {
  std::vector<ir::Size> sizes;
  for (const auto [kind, first, second] : formulas) {
    sizes.push_back(ir::Size::from_parts(kind <= Kind::Symbol
                                             ? ir::Size::Parts{kind, first}
                                             : ir::Size::Parts{kind, sizes.at(first), sizes.at(second)}));
  }
  return sizes;
}

}  // namespace braze::codegen
