#include "frontend/patterns/simplify.h"

namespace braze::internal {
namespace {

using ir::Size;

Size substituted(Size size, ir::Sizes symbols) {
  const auto [kind, first, second] = size.parts();
  if (kind == Size::Kind::Constant) return size;
  if (kind == Size::Kind::Symbol) return symbols[first.pinned()];
  return Size::from_parts({kind, substituted(first, symbols), substituted(second, symbols)});
}

/// A constant times one or two of the factors.
std::optional<Size> as_product(const Samples& values, ir::Sizes factors, const Guesser& guesser) {
  for (size_t first = 0; first < factors.size(); ++first) {
    for (size_t second = first; second < factors.size(); ++second) {
      const Size product = factors[first] * (second == first ? 1 : factors[second]);
      const Size multiple = product * (values[0] / guesser.values_of(product)[0]);
      // Of sizes that have not changed, many are multiples by chance.
      if (guesser.values_of(multiple) == values && (!is_steady(values) || multiple == product))
        return multiple;
    }
  }
  return std::nullopt;
}

}  // namespace

void simplify_symbols(Pattern& pattern, const Guesser& guesser) {
  size_t count = 0;
  for (const Pattern::Step& step : pattern.steps) count += step.sources.size();
  ir::Shape meanings(count);
  ir::Shape later;
  for (size_t number = count; number-- > 0;) {
    const Size symbol = meanings[number] = Size::symbol(static_cast<int64_t>(number));
    const Samples values = guesser.values_of(symbol);
    const std::optional<Size> product = as_product(values, later, guesser);
    if (!product) {
      later.push_back(symbol);
      continue;
    }
    meanings[number] = *product;
    pattern.steps.back().conditions.insert(pattern.steps.back().conditions.end(),
                                           {symbol - *product, *product - symbol});
  }
  if (later.size() == count) return;
  for (const Pattern::Step& step : pattern.steps)
    pattern.simplified.emplace_back(step.node.op).transform_sizes([&](Size size) {
      return substituted(size, meanings);
    });
}

}  // namespace braze::internal
