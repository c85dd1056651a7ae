// The model alone is compiled, and backward() is called outside.
#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

namespace nn = torch::nn;
using Forward = std::function<Tensor(const Tensor&)>;

struct Residual : nn::Module {
  nn::Linear first = register_module("first", nn::Linear(12, 12));
  nn::Linear second = register_module("second", nn::Linear(12, 12));
  Tensor penalty;

  Tensor forward(const Tensor& x) {
    const Tensor hidden = first(x).tanh();
    penalty = hidden.square().mean();
    return second(hidden) * hidden + hidden + x;
  }
};

/// Runs `use` on an eager and a compiled copy of a model, and compares its results and the parameters'
/// gradients.
Stats compare(const std::function<Tensors(Residual& model, const Forward& forward, const Tensor& x)>& use) {
  std::array<std::shared_ptr<Residual>, 2> models;
  for (auto& model : models) {
    torch::manual_seed(0);
    model = std::make_shared<Residual>();
  }
  const auto fast = compile(models[1]);
  const std::array<Forward, 2> forwards = {[&](const Tensor& x) { return models[0]->forward(x); }, fast};
  for (int call = 0; call < kCalls; ++call) {
    const Tensor x = torch::randn({7, 12});
    std::array<Tensors, 2> results;
    for (size_t i = 0; i < 2; ++i) {
      results.at(i) = use(*models.at(i), forwards.at(i), x.clone().requires_grad_());
      for (const Tensor& parameter : models.at(i)->parameters()) results.at(i).push_back(parameter.grad());
    }
    EXPECT_EQ(results[1].size(), results[0].size());
    for (size_t i = 0; i < results[0].size(); ++i)
      EXPECT_TRUE(matches(results[1].at(i), results[0][i])) << "call " << call << ", value " << i;
  }
  EXPECT_GE(fast.stats().graphs, 2) << "the backward pass has a graph of its own\n" << fast.explain();
  EXPECT_GT(fast.stats().compiled_calls, 0);
  return fast.stats();
}

TEST(Backward, IsOneMoreGraph) {
  const Stats stats = compare([](Residual& model, const Forward& forward, const Tensor& x) {
    model.zero_grad();
    forward(x).square().sum().backward();
    return Tensors{x.grad()};
  });
  EXPECT_TRUE(is_fully_compiled(stats));
  EXPECT_EQ(stats.graphs, 2);
}

TEST(Backward, AccumulatesIntoGradients) {
  EXPECT_TRUE(is_fully_compiled(compare([](Residual&, const Forward& forward, const Tensor& x) {
    forward(x).mean().backward();
    return Tensors{};
  })));
}

TEST(Backward, FlowsThroughEagerCodeAndSeveralCalls) {
  compare([](Residual&, const Forward& forward, const Tensor& x) {
    forward(forward(x.sin()).cos() + forward(x)).sum().backward();
    return Tensors{x.grad()};
  });
}

TEST(Backward, ReachesTensorsThatTheModuleKeeps) {
  compare([](Residual& model, const Forward& forward, const Tensor& x) {
    const Tensor y = forward(x);
    (y.mean() + model.penalty).backward();
    return Tensors{model.penalty};
  });
}

TEST(Backward, HooksFireOnceWithEagersValues) {
  compare([](Residual& model, const Forward& forward, const Tensor& x) {
    Tensors seen;
    const auto hook = model.second->weight.register_hook([&](const Tensor& gradient) {
      seen.push_back(gradient.clone());
      return gradient * 2;
    });
    const Tensor y = forward(x);
    y.retain_grad();
    y.exp().sum().backward();
    model.second->weight.remove_hook(hook);
    EXPECT_EQ(seen.size(), 1);
    seen.push_back(y.grad());
    return seen;
  });
}

TEST(Backward, RetainsTheGraph) {
  compare([](Residual&, const Forward& forward, const Tensor& x) {
    const Tensor y = forward(x);
    y.sum().backward({}, /*retain_graph=*/true);
    y.square().sum().backward();
    EXPECT_THAT(error_of([&] { y.sum().backward(); }), testing::HasSubstr("a second time"));
    return Tensors{x.grad()};
  });
}

TEST(Backward, GivesSecondDerivatives) {
  compare([](Residual&, const Forward& forward, const Tensor& x) {
    const Tensor force =
        torch::autograd::grad({forward(x).sum()}, {x}, {}, /*retain_graph=*/true, /*create_graph=*/true)[0];
    force.square().mean().backward();
    return Tensors{force, x.grad()};
  });
}

TEST(Backward, SurvivesAFailingHook) {
  compare([](Residual& model, const Forward& forward, const Tensor& x) {
    const auto hook =
        model.first->weight.register_hook([](const Tensor&) { TORCH_CHECK(false, "hook error"); });
    EXPECT_THAT(error_of([&] { forward(x).sum().backward(); }), testing::HasSubstr("hook error"));
    model.first->weight.remove_hook(hook);
    return Tensors{forward(x)};
  });
}

TEST(Backward, OutlivesTheCompiledFunction) {
  const Tensor x = torch::randn({9}).requires_grad_();
  Tensor y;
  {
    const auto fast = compile([](const Tensor& input) { return input.exp().sum(); });
    for (int call = 0; call < 3; ++call) y = fast(x);
    EXPECT_TRUE(is_fully_compiled(fast.stats()));
  }
  y.backward();
  EXPECT_TRUE(matches(x.grad(), x.detach().exp()));
}

}  // namespace
}  // namespace braze::test
