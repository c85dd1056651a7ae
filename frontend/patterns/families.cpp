#include "frontend/patterns/families.h"

namespace braze::internal {
namespace {

constexpr size_t kMaxFamilies = 1024;
constexpr size_t kMaxSamples = 8;
constexpr size_t kMaxPatterns = 64;

bool has_graphs(const Pattern& pattern) {
  return std::ranges::any_of(pattern.steps,
                             [](const Pattern::Step& step) { return !step.node.graphs.empty(); });
}

bool are_alike(const Pattern& a, const Pattern& b) {
  return a.family == b.family &&
         std::ranges::equal(a.steps, b.steps, [](const Pattern::Step& x, const Pattern::Step& y) {
           return x.sizes == y.sizes && x.conditions == y.conditions;
         });
}

}  // namespace

std::vector<std::shared_ptr<Node>> Families::add_sample(size_t family, const std::shared_ptr<Node>& end) {
  if (samples_.size() >= kMaxFamilies) samples_.clear();
  std::vector<std::weak_ptr<Node>>& known = samples_[family];
  std::erase_if(known, [](const std::weak_ptr<Node>& sample) { return sample.expired(); });
  if (known.size() == kMaxSamples) return {};
  known.push_back(end);
  std::vector<std::shared_ptr<Node>> samples;
  for (const std::weak_ptr<Node>& sample : known) {
    if (std::shared_ptr<Node> node = sample.lock(); node && node->entry != nullptr)
      samples.push_back(std::move(node));
  }
  return samples;
}

Patterns Families::add(const std::shared_ptr<Pattern>& pattern) {
  // Threads that record at one time come to the same.
  for (const std::shared_ptr<Pattern>& known : patterns_) {
    if (!are_alike(*known, *pattern)) continue;
    known->is_needed = known->is_needed || pattern->is_needed;
    return {};
  }
  use(*pattern);
  Patterns dropped;
  Patterns kept = {pattern};
  for (std::shared_ptr<Pattern>& older : patterns_) {
    const bool is_kin = older->family == pattern->family;
    pattern->is_needed = pattern->is_needed || (is_kin && older->is_needed);
    (is_kin && !has_graphs(*older) ? dropped : kept).push_back(std::move(older));
  }
  if (kept.size() > kMaxPatterns) {
    const auto oldest = std::ranges::min_element(kept, {}, [](const auto& known) { return known->last_use; });
    dropped.push_back(*oldest);
    kept.erase(oldest);
  }
  patterns_ = std::move(kept);
  return dropped;
}

}  // namespace braze::internal
