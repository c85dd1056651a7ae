#pragma once

#include <deque>

#include "frontend/record/tree.h"

namespace braze::internal {

/// A record with symbolic sizes. What it says of arguments is a guess, which each call checks. What it says
/// of results follows from that by the size rules.
struct Pattern {
  /// Where a symbol is first seen: `sign` times that size of the signature, plus `shift`.
  struct Source {
    size_t position = 0;
    int64_t sign = 1;
    int64_t shift = 0;
  };

  struct Step {
    ir::Dims form;  ///< Of the signature, without the parent.
    ir::Shape sizes;
    std::vector<Source> sources;
    ir::Assumptions conditions;
    Node node;

    /// If so, appends the values of its new symbols.
    bool matches(const Signature& signature, ir::Dims& symbols) const;
  };

  Node root;
  std::deque<Step> steps;
  /// The form of the op that follows the steps and has to run at once, and why. Null if the record ends.
  ir::Dims stop;
  const char* why_stop = nullptr;
  /// The ops again, where a symbol has turned out to be the product of later ones.
  std::deque<RecordedOp> simplified;
  std::vector<std::string> symbol_names;  ///< For explain().
  /// Its largest result, by which calls are compared.
  ir::Size weight;
  size_t family = 0;

  // The function's lock guards the rest.
  /// Whether a call has had no record of its own shapes.
  bool is_needed = false;
  ir::Dims heaviest;  ///< The symbols of the heaviest call so far.
  int64_t last_use = 0;

  Record record_to_compile(size_t depth) const;
};

/// The newest comes first.
using Patterns = std::vector<std::shared_ptr<Pattern>>;

/// A pattern that the pending ops have matched.
struct Fit {
  std::shared_ptr<Pattern> pattern;
  ir::Dims symbols;

  std::shared_ptr<Node> node_at(size_t depth) const { return {pattern, &pattern->steps[depth - 1].node}; }
  /// Zero before the last step.
  int64_t weight_at(size_t depth) const {
    return depth == pattern->steps.size() ? pattern->weight.at(symbols) : 0;
  }
};

/// Keeps those that go on with the op after `depth` others. If none does, it keeps all and returns false.
bool advance_fits(std::vector<Fit>& fits, size_t depth, const Signature& signature);

/// Why the op runs at once, if one of the patterns stops at it.
const char* find_stop(std::span<const Fit> fits, size_t depth, const Signature& signature);

/// The signature and the node of one step, with the fit's sizes.
std::pair<Signature, Node> instantiate(const Fit& fit, Node& parent);

}  // namespace braze::internal
