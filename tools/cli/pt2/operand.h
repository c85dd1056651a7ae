#pragma once

#include <ATen/core/ivalue.h>

#include "tools/cli/pt2/schema.h"

namespace braze::cli {

/// Gives the place of a named value among those of its graph.
using PlaceOf = c10::function_ref<size_t(const std::string& name)>;

/// An argument of a node: a constant, a value of the graph, or a list of them.
class Operand {
 public:
  explicit Operand(c10::IValue constant) : constant_(std::move(constant)) {}
  /// `type` is the one that the op declares, or null if it takes anything.
  Operand(const Json& argument, const c10::TypePtr& type, PlaceOf place_of);

  c10::IValue evaluate(const std::vector<c10::IValue>& values) const;

 private:
  Operand(const std::string& kind, const Json& value, const c10::TypePtr& type, PlaceOf place_of);

  c10::IValue constant_;
  std::optional<size_t> place_;
  c10::TypePtr item_type_;  ///< Set for a list.
  std::vector<Operand> items_;
  c10::TypeKind wanted_ = c10::TypeKind::AnyType;
};

/// The names that a node's output gives to its tensors or numbers. An unused one is empty.
std::vector<std::string> names_in(const Json& output);

}  // namespace braze::cli
