#pragma once

#include <span>
#include <string_view>

#include "ir/builder.h"

namespace braze::internal {

class Op;

/// How some ATen ops decompose into the braze dialect.
struct Rule {
  /// Separated by spaces, each as "name" or "name.overload". A rule also serves the in-place form, "name_",
  /// unless that has its own.
  std::string_view ops;
  /// Returns the first result, and sets any others on `op`.
  ir::Value (*build)(Op& op);
  /// Whether the op's scalars shape the graph, so that new values need a new program.
  bool needs_constants = false;
};

using Rules = std::span<const Rule>;

Rules activation_rules();
Rules attention_rules();
Rules convolution_rules();
Rules dropout_rules();
Rules elementwise_rules();
Rules factory_rules();
Rules grid_sampling_rules();
Rules indexing_rules();
Rules loss_rules();
Rules math_rules();
Rules matmul_rules();
Rules movement_rules();
Rules normalization_rules();
Rules optimizer_rules();
Rules pooling_rules();
Rules quantized_rules();
Rules random_rules();
Rules recurrent_rules();
Rules reduction_rules();
Rules resampling_rules();

/// Null if the op has no decomposition.
const Rule* find_rule(std::string_view name, std::string_view overload);

}  // namespace braze::internal
