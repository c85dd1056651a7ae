#include "frontend/patterns/pattern.h"

namespace braze::internal {
namespace {

bool has_form(const Signature& signature, const ir::Dims& form) {
  return std::ranges::equal(std::span(signature.form).subspan(1), form);
}

}  // namespace

bool Pattern::Step::matches(const Signature& signature, ir::Dims& symbols) const {
  if (!has_form(signature, form)) return false;
  const auto known = std::ssize(symbols);
  for (const auto [position, sign, shift] : sources)
    symbols.push_back((sign * signature.sizes[position]) + shift);
  if (std::all_of(symbols.begin() + known, symbols.end(),
                  [](int64_t value) { return value >= ir::kSmallestSymbol; }) &&
      std::ranges::equal(sizes, signature.sizes, {}, [&](ir::Size size) { return size.at(symbols); }) &&
      ir::hold(conditions, symbols))
    return true;
  symbols.resize(known);
  return false;
}

Record Pattern::record_to_compile(size_t depth) const {
  if (depth != simplified.size()) return steps[depth - 1].node.path();
  Record record;
  for (const RecordedOp& op : simplified) record.push_back(&op);
  return record;
}

bool advance_fits(std::vector<Fit>& fits, size_t depth, const Signature& signature) {
  auto kept = fits.begin();
  for (Fit& fit : fits) {
    if (depth < fit.pattern->steps.size() && fit.pattern->steps[depth].matches(signature, fit.symbols))
      std::swap(*kept++, fit);
  }
  if (kept == fits.begin()) return false;
  fits.erase(kept, fits.end());
  return true;
}

const char* find_stop(std::span<const Fit> fits, size_t depth, const Signature& signature) {
  for (const Fit& fit : fits) {
    if (depth == fit.pattern->steps.size() && has_form(signature, fit.pattern->stop))
      return fit.pattern->why_stop;
  }
  return nullptr;
}

std::pair<Signature, Node> instantiate(const Fit& fit, Node& parent) {
  const Pattern::Step& step = fit.pattern->steps[parent.depth];
  Signature signature{.form = {reinterpret_cast<int64_t>(&parent)}};
  signature.form.insert(signature.form.end(), step.form.begin(), step.form.end());
  for (const ir::Size size : step.sizes) signature.sizes.push_back(size.at(fit.symbols));
  Node node{
      .parent = &parent, .op = step.node.op, .depth = step.node.depth, .slot_count = step.node.slot_count};
  node.op.transform_sizes([&](ir::Size size) { return size.at(fit.symbols); });
  return {std::move(signature), std::move(node)};
}

}  // namespace braze::internal
