// Fits a small network to a sine wave, with the whole training step compiled.
#include <iostream>

#include <braze/braze.h>
#include <torch/torch.h>

int main() {  // NOLINT(bugprone-exception-escape)
  torch::manual_seed(0);
  torch::nn::Sequential model(torch::nn::Linear(1, 64), torch::nn::Tanh(), torch::nn::Linear(64, 1));
  torch::optim::Adam optimizer(model->parameters(), /*lr=*/0.02);

  auto step = braze::compile([&](const torch::Tensor& x, const torch::Tensor& y) {
    optimizer.zero_grad();
    auto loss = torch::mse_loss(model->forward(x), y);
    loss.backward();
    optimizer.step();
    return loss;
  });

  for (int i = 0; i <= 500; ++i) {
    const torch::Tensor x = torch::randn({256, 1});
    const torch::Tensor loss = step(x, x.sin());
    if (i % 100 == 0) std::cout << "step " << i << ": loss " << loss.item<float>() << '\n';
  }
  std::cout << step.explain();
}
