#pragma once

#include "tools/cli/archive.h"
#include "tools/cli/pt2/graph.h"
#include "tools/cli/pt2/shapes.h"

namespace braze::cli {

/// A .pt2 file's program.
class ExportedProgram {
 public:
  ExportedProgram(const Archive& archive, const std::vector<std::string>& given_inputs, Unfixed unfixed);

  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& tensors) const;

  ChosenInputs inputs;
  internal::Holdings holdings;
  std::vector<std::string> output_names;  ///< Empty unless it returns a dict of tensors.

 private:
  void read(const Archive& archive, const std::vector<std::string>& given_inputs, Unfixed unfixed);

  std::shared_ptr<const Graph> graph_;
  torch::jit::Stack arguments_;
  std::vector<size_t> input_places_;
  /// For each output of the graph: the argument that it is the new value of, if it is no result.
  std::vector<std::optional<size_t>> updated_;
};

}  // namespace braze::cli
