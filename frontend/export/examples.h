#pragma once

#include "frontend/export/trace.h"

namespace braze::internal {

/// A library's inputs are row-major, whereas a call may count on the strides of its examples.
class Examples {
 public:
  explicit Examples(const NamedTensors& examples);

  /// Row-major copies, which stand for the library's inputs.
  const std::vector<at::Tensor>& copies() const { return copies_; }
  /// The subject, but its call first gives each input the strides of its example.
  Subject restoring_strides(Subject subject);
  /// Throws if the last call has used memory that lies between the elements of an example.
  void require_no_use_of_gaps(const Trace& trace) const;

 private:
  NamedTensors examples_;
  std::vector<at::Tensor> copies_;
  std::vector<at::Tensor> last_arguments_;
};

}  // namespace braze::internal
