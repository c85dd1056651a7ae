#pragma once

#include <ATen/core/stack.h>

#include "tools/cli/pt2/schema.h"

namespace braze::cli {

/// Where a tensor's elements lay in the export, which the graph's views may count on.
class Layout {
 public:
  explicit Layout(const Json& meta);

  /// A copy of an input with the strides of the export's example, or the like for other sizes.
  at::Tensor imitate(const at::Tensor& input) const;
  /// Runs as_strided or one of its variants, whose first argument had this layout. That can be restored only
  /// if it `may_copy` the tensor.
  void run_as_strided(std::string_view op, torch::jit::Stack& stack, bool may_copy) const;

 private:
  /// For a dynamic one, that of the example.
  struct Number {
    explicit Number(const Json& number);

    int64_t value = 0;
    bool is_fixed = false;
  };

  at::Tensor restored(const at::Tensor& tensor, bool may_copy) const;

  std::vector<Number> sizes_;
  std::vector<Number> strides_;
  Number offset_;
};

}  // namespace braze::cli
