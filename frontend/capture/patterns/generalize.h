#pragma once

#include <set>

#include "frontend/capture/patterns/pattern.h"

namespace braze::internal {

/// Equal for records that one pattern may serve: they have the same forms, the same order of strides, and
/// sizes of 0 and 1 in the same places.
size_t family_of(const Node& end);

/// A pattern that fits the last of these records of one family, and as many of the others as it can. Dims
/// that differ among them become symbolic, as do those with one of the `freed` values. Null if no pattern
/// would be of use.
std::shared_ptr<Pattern> generalize(std::span<const std::shared_ptr<Node>> ends, std::set<int64_t> freed);

}  // namespace braze::internal
