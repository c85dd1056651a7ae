#pragma once

#include "frontend/patterns/guesser.h"

namespace braze::internal {

/// Equal for records that one pattern may serve: they have the same forms, the same order of strides, and
/// sizes of 0 and 1 in the same places.
size_t family_of(const Node& end);

/// A pattern that fits the last of these records of one family, and as many of the others as it can. Dims
/// that differ among them become symbolic. Null if no pattern would be of use. Unless it `mirrors_layouts`,
/// its results may have other strides than eager's for other sizes.
std::shared_ptr<Pattern> generalize(std::span<const std::shared_ptr<Node>> ends, Guesser& guesser,
                                    bool mirrors_layouts = true);

}  // namespace braze::internal
