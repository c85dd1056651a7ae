#pragma once

#include <optional>
#include <span>

#include "runtime/library/interface.h"

namespace braze::runtime {

/// What a call's input shapes settle.
struct Choice {
  size_t variant = 0;
  std::vector<int64_t> symbols;
  /// The interface's, with their dynamic dims filled in.
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
};

/// Throws std::invalid_argument for sizes that the library does not take. It looks only at dynamic dims.
Choice choose(const Interface& interface, std::span<const braze_tensor> inputs);

std::optional<size_t> find_variant(const Interface& interface, std::span<const int64_t> symbols);

/// Such as "batch = 2, length = 7".
std::string describe_sizes(const Interface& interface, std::span<const int64_t> symbols);

}  // namespace braze::runtime
