#pragma once

#include "frontend/patterns/pattern.h"

namespace braze::internal {

/// The patterns of one function, and the records that they are made from.
class Families {
 public:
  const Patterns& patterns() const { return patterns_; }

  /// Returns the family's records, this one last. Empty if it has had its share of patterns.
  std::vector<std::shared_ptr<Node>> add_sample(size_t family, const std::shared_ptr<Node>& end);
  /// Returns those that it has dropped.
  Patterns add(const std::shared_ptr<Pattern>& pattern);
  void use(Pattern& pattern) { pattern.last_use = ++uses_; }

 private:
  std::unordered_map<size_t, std::vector<std::weak_ptr<Node>>> samples_;
  Patterns patterns_;
  int64_t uses_ = 0;
};

}  // namespace braze::internal
