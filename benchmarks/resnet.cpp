#include "benchmarks/resnet.h"

namespace braze::benchmarks {
namespace {

namespace nn = torch::nn;

constexpr int64_t kStemWidth = 64;
constexpr int64_t kBottleneckExpansion = 4;

void add_convolution(nn::Sequential& layers, int64_t in, int64_t out, int64_t size, int64_t stride) {
  const nn::Conv2d convolution(nn::Conv2dOptions(in, out, size).stride(stride).padding(size / 2).bias(false));
  nn::init::kaiming_normal_(convolution->weight, 0, torch::kFanOut, torch::kReLU);
  layers->push_back(convolution);
  layers->push_back(nn::BatchNorm2d(out));
}

void add_relu(nn::Sequential& layers) { layers->push_back(nn::ReLU(nn::ReLUOptions(/*inplace=*/true))); }

class Block : public nn::Module {
 public:
  Block(int64_t in, int64_t width, int64_t stride, bool bottleneck)
      : out_(bottleneck ? width * kBottleneckExpansion : width) {
    if (bottleneck) {
      add_convolution(body_, in, width, 1, 1);
      add_relu(body_);
    }
    add_convolution(body_, bottleneck ? width : in, width, 3, stride);
    add_relu(body_);
    add_convolution(body_, width, out_, bottleneck ? 1 : 3, 1);
    if (stride != 1 || in != out_) add_convolution(shortcut_, in, out_, 1, stride);
    register_module("body", body_);
    register_module("shortcut", shortcut_);
  }

  int64_t out_channels() const { return out_; }

  torch::Tensor forward(const torch::Tensor& x) {
    torch::Tensor y = body_->forward(x);
    y += shortcut_->is_empty() ? x : shortcut_->forward(x);
    return y.relu_();
  }

 private:
  int64_t out_;
  nn::Sequential body_;
  nn::Sequential shortcut_;
};

}  // namespace

nn::Sequential resnet(int depth, int64_t classes) {
  static const std::map<int, std::vector<int>> kBlocksPerStage = {
      {18, {2, 2, 2, 2}}, {50, {3, 4, 6, 3}}, {152, {3, 8, 36, 3}}};
  nn::Sequential layers;
  add_convolution(layers, 3, kStemWidth, 7, 2);
  add_relu(layers);
  layers->push_back(nn::MaxPool2d(nn::MaxPool2dOptions(3).stride(2).padding(1)));
  int64_t channels = kStemWidth;
  int64_t width = kStemWidth;
  for (const int blocks : kBlocksPerStage.at(depth)) {
    for (int i = 0; i < blocks; ++i) {
      const auto block =
          std::make_shared<Block>(channels, width, i == 0 && width > kStemWidth ? 2 : 1, depth >= 50);
      layers->push_back(block);
      channels = block->out_channels();
    }
    width *= 2;
  }
  layers->push_back(nn::AdaptiveAvgPool2d(1));
  layers->push_back(nn::Flatten());
  layers->push_back(nn::Linear(channels, classes));
  return layers;
}

}  // namespace braze::benchmarks
