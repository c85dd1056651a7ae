#include <random>

#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

class Contraction : public testing::Test {
 protected:
  int64_t pick(std::initializer_list<int64_t> choices) {
    return std::data(choices)[random_() % choices.size()];
  }

 private:
  std::mt19937 random_{test_seed()};
};

/// Small whole numbers make every sum exact, so that no tolerance can hide a missing term.
void expect_exact(const Function& function, const std::vector<std::vector<int64_t>>& shapes,
                  torch::Dtype dtype, const std::function<Tensor(const Tensor&)>& arrange) {
  const auto with_whole_gradient = [&](const Tensors& x) {
    const Tensors leaves = {x[0].detach().requires_grad_(), x[1].detach().requires_grad_(),
                            x[2].detach().requires_grad_()};
    const Tensor y = function(leaves).front();
    y.backward(y.detach().clamp(-2, 2));
    return Tensors{y, leaves[0].grad(), leaves[1].grad(), leaves[2].grad()};
  };
  const auto compiled = compile(with_whole_gradient);
  for (int call = 0; call < 3; ++call) {
    Tensors inputs;
    for (const auto& shape : shapes) inputs.push_back(arrange(torch::randint(-2, 3, shape, dtype)));
    const Tensors want = with_whole_gradient(inputs);
    const Tensors got = compiled(inputs);
    for (size_t i = 0; i < want.size(); ++i)
      ASSERT_TRUE(matches(got[i], want[i]) && got[i].equal(want[i])) << "result " << i;
  }
  EXPECT_TRUE(is_fully_compiled(compiled.stats()));
}

TEST_F(Contraction, Matmuls) {
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t m = pick({1, 2, 7, 33, 64, 301});
    const int64_t n = pick({1, 3, 16, 20, 70, 128, 259});
    const int64_t k = pick({1, 2, 9, 64, 300, 2100});
    const int64_t batch = pick({0, 0, 1, 3});
    const int64_t layouts = pick({0, 1, 2, 3});
    SCOPED_TRACE(c10::str("batch ", batch, ", m ", m, ", n ", n, ", k ", k, ", layouts ", layouts));
    std::vector<std::vector<int64_t>> shapes = {{m, k}, {k, n}, {n}};
    if (batch > 0) shapes = {{batch, m, k}, {batch, k, n}, {n}};
    int turn = 0;
    expect_exact(
        [](const Tensors& x) { return Tensors{(x[0].matmul(x[1]) + x[2]).relu()}; }, shapes,
        trial % 5 == 4 ? torch::kDouble : torch::kFloat,
        [&](const Tensor& t) { return (layouts >> (turn++ % 3) & 1) != 0 ? t.mT().contiguous().mT() : t; });
  }
}

TEST_F(Contraction, Convolutions) {
  for (int trial = 0; trial < 50; ++trial) {
    const std::vector<int64_t> size = {pick({1, 2, 3, 3, 5}), pick({1, 3, 3, 4})};
    const std::vector<int64_t> stride = {pick({1, 1, 2, 3}), pick({1, 1, 2})};
    const std::vector<int64_t> padding = {pick({0, 1, 1, 3}), pick({0, 1, 1, 2})};
    const std::vector<int64_t> dilation = {pick({1, 1, 1, 2}), pick({1, 1, 1, 3})};
    std::vector<int64_t> input = {pick({1, 2, 5, 16, 37, 64}), pick({1, 3, 10, 32, 130})};
    for (size_t d = 0; d < 2; ++d)
      input.push_back(std::max(pick({1, 2, 4, 9, 14}), ((size[d] - 1) * dilation[d]) + 1 - (2 * padding[d])));
    const int64_t out = pick({1, 4, 20, 64, 100});
    const auto format =
        pick({0, 0, 1}) == 1 ? torch::MemoryFormat::ChannelsLast : torch::MemoryFormat::Contiguous;
    SCOPED_TRACE(c10::str("input ", input, ", out ", out, ", size ", size, ", stride ", stride, ", padding ",
                          padding, ", dilation ", dilation, ", ", format));
    expect_exact(
        [&](const Tensors& x) {
          return Tensors{torch::conv2d(x[0], x[1], x[2], stride, padding, dilation).relu()};
        },
        {input, {out, input[1], size[0], size[1]}, {out}}, trial % 5 == 4 ? torch::kDouble : torch::kFloat,
        [&](const Tensor& t) { return t.dim() == 4 ? t.contiguous(format) : t; });
  }
}

TEST_F(Contraction, ChainsOfConvolutionsAndPools) {
  for (const int64_t images : {1, 6, 48}) {
    expect_exact(
        [](const Tensors& x) {
          const Tensor first = torch::conv2d(x[0], x[1], x[2], 1, 1).clamp(-1, 2);
          const Tensor second = torch::conv2d(first, x[1], x[2], 1, 1) + first;
          return Tensors{
              torch::conv2d(torch::max_pool2d(second.clamp(-3, 3), 3, 2, 1), x[1], {}, 2, 1).flatten(1)};
        },
        {{images, 24, 9, 10}, {24, 24, 3, 3}, {24}}, torch::kDouble, std::identity());
  }
}

TEST_F(Contraction, OneAndThreeDimensions) {
  expect_exact([](const Tensors& x) { return Tensors{torch::conv1d(x[0], x[1], x[2], 2, 2)}; },
               {{4, 9, 31}, {18, 9, 5}, {18}}, torch::kFloat, std::identity());
  expect_exact([](const Tensors& x) { return Tensors{torch::conv3d(x[0], x[1], x[2], {1, 2, 1}, 1)}; },
               {{4, 8, 3, 6, 5}, {17, 8, 3, 3, 2}, {17}}, torch::kFloat, std::identity());
}

TEST_F(Contraction, OperandsThatAreConstantOrExpanded) {
  const auto function = [](const Tensors& x) {
    const Tensor row = x[0][0].expand({40, -1});
    return Tensors{x[0].mm(x[1]).sum() + torch::conv2d(x[2], x[3], {}, 1, 1).mean(), row.mm(x[1]),
                   x[0].mm(row.t()), x[0].mm(x[0].t())};
  };
  EXPECT_TRUE(is_fully_compiled(
      lockstep(with_gradients(function), normal({{9, 20}, {20, 33}, {4, 8, 5, 5}, {16, 8, 3, 3}}))));
}

}  // namespace
}  // namespace braze::test
