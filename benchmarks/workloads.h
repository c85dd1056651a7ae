#pragma once

#include <torch/torch.h>

namespace braze::benchmarks {

struct Batch {
  torch::Tensor input;
  torch::Tensor target;
};

struct Workload {
  std::string name;
  std::function<torch::nn::Sequential()> model;
  std::function<Batch()> batch;
  /// The multiply-adds of one step that do not land on zero padding, times two.
  double gflop = 0;
  /// Both are null for inference.
  std::function<torch::Tensor(const torch::Tensor&, const torch::Tensor&)> loss;
  std::function<std::unique_ptr<torch::optim::Optimizer>(std::vector<torch::Tensor>)> optimizer;
};

/// Whole models.
const std::vector<Workload>& model_workloads();
/// Single large matmuls and convolutions, to compare with the processor's peak.
const std::vector<Workload>& kernel_workloads();
const Workload& find_workload(const std::string& name);

/// A workload's model and optimizer. Those made from one seed start out equal.
class Trainer {
 public:
  Trainer(const Workload& workload, uint64_t seed, torch::Dtype dtype = torch::kFloat);

  /// One training step, which returns the loss; or one inference, which returns the output.
  torch::Tensor step(const Batch& batch) {
    return step_with(batch, [&](const torch::Tensor& x) { return model->forward(x); });
  }
  /// The same, with `forward` in place of the model.
  torch::Tensor step_with(const Batch& batch, c10::function_ref<torch::Tensor(const torch::Tensor&)> forward);

  torch::nn::Sequential model;
  std::unique_ptr<torch::optim::Optimizer> optimizer;

 private:
  const Workload& workload_;
};

}  // namespace braze::benchmarks
