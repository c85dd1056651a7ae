#pragma once

#include <torch/torch.h>

namespace braze::benchmarks {

/// The layers of torchvision's ResNet of depth 18, 50 or 152, with its initialisation.
torch::nn::Sequential resnet(int depth, int64_t classes);

}  // namespace braze::benchmarks
