#include "benchmarks/workloads.h"

#include "benchmarks/resnet.h"

namespace braze::benchmarks {
namespace {

namespace nn = torch::nn;
namespace optim = torch::optim;
using torch::Tensor;

nn::Sequential mlp(const std::vector<int64_t>& widths, bool ends_in_sigmoid) {
  nn::Sequential layers;
  for (size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) layers->push_back(nn::ReLU());
    layers->push_back(nn::Linear(widths[i - 1], widths[i]));
  }
  if (ends_in_sigmoid) layers->push_back(nn::Sigmoid());
  return layers;
}

nn::Sequential small_cnn() {
  const nn::Conv2d first(1, 10, 5);
  const nn::Conv2d second(10, 20, 5);
  return nn::Sequential(first, nn::ReLU(), second, nn::ReLU(), nn::Flatten(), nn::Linear(8000, 10));
}

auto labelled(const std::vector<int64_t>& shape, int64_t classes) {
  return [=] { return Batch{torch::randn(shape), torch::randint(classes, {shape.front()}, torch::kLong)}; };
}

auto unlabelled(const std::vector<int64_t>& shape) {
  return [=] { return Batch{torch::randn(shape)}; };
}

template <typename Optimizer, typename Options>
auto optimizer(const Options& options) {
  return [=](std::vector<Tensor> parameters) {
    return std::make_unique<Optimizer>(std::move(parameters), options);
  };
}

Tensor cross_entropy(const Tensor& scores, const Tensor& labels) {
  return nn::functional::cross_entropy(scores, labels);
}

Workload matmul(int64_t size) {
  const auto layer = [=] { return nn::Sequential(nn::Linear(nn::LinearOptions(size, size).bias(false))); };
  return {c10::str("matmul-", size), layer, unlabelled({size, size}), 2e-9 * std::pow(size, 3)};
}

/// A padded 3x3 convolution of 32 images, from and to eager's layout. Training adds both gradients.
Workload convolution(int64_t channels, int64_t side, bool training) {
  constexpr int64_t kImages = 32;
  const double gflop = 2e-9 * kImages * std::pow(channels * ((3 * side) - 2), 2);
  Workload workload{
      c10::str("conv-", channels, "x", side, training ? "-train" : ""),
      [=] {
        return nn::Sequential(nn::Conv2d(nn::Conv2dOptions(channels, channels, 3).padding(1).bias(false)));
      },
      unlabelled({kImages, channels, side, side}), gflop};
  if (!training) return workload;
  workload.gflop *= 3;
  workload.batch = [images = workload.batch] {
    return Batch{images().input.requires_grad_(), images().input};
  };
  workload.loss = [](const Tensor& output, const Tensor& target) { return torch::mse_loss(output, target); };
  workload.optimizer = optimizer<optim::SGD>(optim::SGDOptions(0.01));
  return workload;
}

}  // namespace

const std::vector<Workload>& model_workloads() {
  static const std::vector<Workload> workloads = {
      {"house-mlp", [] { return mlp({331, 512, 1}, false); },
       [] { return Batch{torch::randn({1, 331}), torch::randn({1, 1})}; }, 0.0007,
       [](const Tensor& a, const Tensor& b) { return torch::mse_loss(a, b); },
       optimizer<optim::SGD>(optim::SGDOptions(1e-3))},
      {"events-mlp", [] { return mlp({8, 128, 64, 64, 64, 32, 1}, true); },
       [] { return Batch{torch::randn({5000, 8}), torch::randint(2, {5000, 1}, torch::kFloat)}; }, 0.574,
       [](const Tensor& a, const Tensor& b) { return torch::binary_cross_entropy(a, b); },
       optimizer<optim::Adam>(optim::AdamOptions(1e-3))},
      {"mnist-cnn", small_cnn, labelled({64, 1, 28, 28}, 10), 0.836, cross_entropy,
       optimizer<optim::SGD>(optim::SGDOptions(0.01).momentum(0.5))},
      {"resnet18-cifar", [] { return resnet(18, 10); }, labelled({32, 3, 32, 32}, 10), 4.02, cross_entropy,
       optimizer<optim::Adam>(optim::AdamOptions(1e-3))},
      {"resnet50-cifar", [] { return resnet(50, 100); }, labelled({128, 3, 32, 32}, 100), 50.8, cross_entropy,
       optimizer<optim::Adam>(optim::AdamOptions(1e-3).weight_decay(5e-4))},
      {"resnet50-infer", [] { return resnet(50, 1000); }, unlabelled({1, 3, 224, 224}), 7.89},
      {"resnet152-infer", [] { return resnet(152, 1000); }, unlabelled({1, 3, 224, 224}), 22.05},
  };
  return workloads;
}

const std::vector<Workload>& kernel_workloads() {
  static const std::vector<Workload> workloads = {matmul(1024),
                                                  matmul(2048),
                                                  convolution(128, 28, false),
                                                  convolution(256, 14, false),
                                                  convolution(128, 28, true),
                                                  convolution(256, 14, true)};
  return workloads;
}

const Workload& find_workload(const std::string& name) {
  std::string known;
  for (const auto* workloads : {&model_workloads(), &kernel_workloads()}) {
    for (const Workload& workload : *workloads) {
      if (workload.name == name) return workload;
      known += " " + workload.name;
    }
  }
  throw std::invalid_argument("there is no workload '" + name + "'. Choose from:" + known);
}

Trainer::Trainer(const Workload& workload, uint64_t seed, torch::Dtype dtype) : workload_(workload) {
  torch::manual_seed(seed);
  model = workload.model();
  // Module::to would also convert the integer step counters of batch norm.
  for (const std::vector<Tensor>& tensors : {model->parameters(), model->buffers()}) {
    for (const Tensor& tensor : tensors) {
      if (tensor.is_floating_point()) tensor.set_data(tensor.to(dtype));
    }
  }
  model->train(workload.loss != nullptr);
  if (workload.optimizer) optimizer = workload.optimizer(model->parameters());
}

Tensor Trainer::step_with(const Batch& batch, c10::function_ref<Tensor(const Tensor&)> forward) {
  if (!optimizer) {
    const torch::NoGradGuard no_grad;
    return forward(batch.input);
  }
  optimizer->zero_grad();
  batch.input.mutable_grad().reset();
  Tensor loss = workload_.loss(forward(batch.input), batch.target);
  loss.backward();
  optimizer->step();
  return loss;
}

}  // namespace braze::benchmarks
