#include <torch/library.h>

#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

using X = const Tensors&;

TEST(Capture, BranchesOnValues) {
  const Stats stats =
      lockstep([](X x) { return Tensors{x[0].sum().item<float>() > 0 ? x[0].exp() : x[0].tanh()}; },
               [](int call) { return Tensors{torch::randn({37}) + (call % 3 == 2 ? -9 : 9)}; }, 9);
  EXPECT_EQ(stats.graph_breaks, 1);
  EXPECT_EQ(stats.graphs, 3);
}

TEST(Capture, LeavesItsRecordHalfway) {
  lockstep_with_state(
      [] {
        return [call = 0](X x) mutable {
          const Tensor kept = x[0].exp();
          const Tensor y = (kept * 2).t() + x[1].mul_(3);
          return Tensors{++call == 4 ? y.tanh() + kept : y.relu(), kept};
        };
      },
      normal({{7, 7}, {7}}));
}

TEST(Capture, ChangingScalarsNeedNoNewGraph) {
  const Stats stats = lockstep_with_state(
      [] {
        return [step = 1](X x) mutable {
          ++step;
          return Tensors{(x[0] * (0.1 * step) + step).clamp_max(step * 2.5).fmod(0.7 * step),
                         x[0].argmax(0) + step};
        };
      },
      normal({{3, 20}}));
  EXPECT_EQ(stats.graphs, 1);
  EXPECT_EQ(stats.compiled_calls, kCalls - 1);
}

TEST(Capture, ChangingExponentsAndShapesAreNotConfused) {
  lockstep([](X x) { return Tensors{x[0].pow(x[0].size(0) % 2 + 2), x[0] * 2}; },
           [](int call) { return Tensors{torch::randn({5 + (call % 3), 4})}; }, 9);
}

TEST(Capture, InputLayoutsChange) {
  const auto inputs = [](int call) {
    const Tensors layouts = {torch::randn({4, 37}), torch::randn({37}).expand({4, 37}),
                             torch::randn({4, 74}).slice(1, 1, 74, 2), torch::randn({37, 4}).t()};
    return Tensors{layouts[call % 4]};
  };
  EXPECT_EQ(lockstep([](X x) { return Tensors{x[0].tanh(), x[0].sum(0)}; }, inputs, 12).graphs, 4);
}

TEST(Capture, BatchesCutFromOneTensorShareAGraph) {
  const Stats stats =
      lockstep([](X x) { return Tensors{x[0].mul_(2).sum(1)}; },
               [](int call) { return Tensors{torch::randn({64, 9}).narrow(0, int64_t{8} * call, 8)}; });
  EXPECT_EQ(stats.graphs, 1);
  EXPECT_EQ(stats.compiled_calls, kCalls - 1);
}

TEST(Capture, InputsStartToOverlap) {
  const auto inputs = [](int call) {
    const Tensor both = torch::randn({80});
    const Tensors seconds = {torch::randn({37}), both.narrow(0, 4, 37), both.narrow(0, 2, 37),
                             both.narrow(0, 3, 37), both.narrow(0, 40, 37)};
    return Tensors{both.narrow(0, 3, 37), seconds[call / 3]};
  };
  lockstep([](X x) { return Tensors{x[0].neg_() * x[1]}; }, inputs, 15);
}

TEST(Capture, ReadsComeBeforeLaterWrites) {
  const auto function = [](X x) {
    const Tensor before = x[1].clone();
    x[0].copy_(x[1]);
    x[1].sub_(x[2], 0.1);
    x[2].copy_(x[2].t().clone());
    return Tensors{before + x[1]};
  };
  EXPECT_TRUE(is_fully_compiled(lockstep(function, normal({{150, 150}, {150, 150}, {150, 150}}))));
}

TEST(Capture, ViewsShareStorageAndNeutralOpsDoNot) {
  const auto function = [](X x) {
    const Tensor y = x[0].exp();
    x[0].view({-1}).slice(0, 3, 20).clamp_min_(0);
    y[1].zero_();
    return Tensors{y,
                   y.t()[2],
                   x[0][0],
                   x[0] * 1.0,
                   x[0].clone(),
                   x[0].exp(),
                   x[0].exp(),
                   (y + 1).unsqueeze_(0).transpose_(0, 2)};
  };
  EXPECT_TRUE(is_fully_compiled(lockstep(function, normal({{6, 5}}))));
}

TEST(Capture, KeepsWhatTheHostKeepsOnlySometimes) {
  lockstep_with_state(
      [] {
        return [call = 0](X x) mutable {
          const Tensor first = x[0].exp();
          const Tensor second = first + 1;
          ++call;
          return Tensors{second.sum(), call % 3 == 2 ? first : Tensor(), call % 4 == 0 ? second : Tensor()};
        };
      },
      normal({{10000}}), 12);
}

TEST(Capture, OpsWithoutDecompositionStayInTheGraph) {
  const auto function = [](X x) {
    const auto [sorted, order] = (x[0] * 2).sort(1);
    const Tensor picked = x[0].index({torch::indexing::Slice(), order[0]});
    x[1].cumsum_(0).add_(1);
    return Tensors{sorted.cumsum(1) + picked, x[0].gather(1, order).sin(), torch::roll(x[1], 1)};
  };
  const Stats stats = lockstep(function, normal({{5, 19}, {8}}));
  EXPECT_EQ(stats.graphs, 1);
  EXPECT_EQ(stats.graph_breaks, 0);
  EXPECT_EQ(stats.fallback_ops.at("aten::sort"), 1);
}

TEST(Capture, ShapesThatDependOnValues) {
  lockstep(
      [](X x) {
        const Tensor y = x[0] * 2;
        return Tensors{y.masked_select(y > 0) + 1, (y > 1).nonzero(), y.index({y < 0}),
                       std::get<0>(at::_unique(y.round()))};
      },
      normal({{50}}));
}

TEST(Capture, OutArgumentsAndResizing) {
  lockstep(
      [](X x) {
        Tensor grown = torch::empty({0});
        torch::add_out(grown, x[0] * 2, x[0]);
        Tensor fitting = torch::empty_like(x[0]);
        torch::mul_out(fitting, grown, x[0]);
        return Tensors{grown + 1, fitting + 1, (x[0] + 1).resize_({4}) * 2, (x[0] - 1).set_(fitting) * 2};
      },
      normal({{9}}));
}

TEST(Capture, RandomNumbersAreEagers) {
  const auto function = [](X x) {
    const Tensor dropped = torch::dropout(x[0].exp(), 0.4, /*train=*/true);
    return Tensors{dropped + torch::randn_like(dropped), torch::rand({3})};
  };
  EXPECT_EQ(lockstep(with_gradients(function), normal({{6, 30}})).graph_breaks, 0);
  lockstep([](X x) { return Tensors{x[0].sigmoid().bernoulli() + torch::randn({30})}; }, normal({{30}}));
}

TEST(Capture, StepCountersDoNotBreakTheGraph) {
  EXPECT_TRUE(is_fully_compiled(lockstep_with_state(
      [] {
        return [count = torch::zeros({})](X x) {
          return Tensors{x[0].exp() / (count.add_(1).item<double>() + 1)};
        };
      },
      normal({{20}}))));
}

TEST(Capture, InferenceModeAndNoGrad) {
  const auto make = []() -> Function {
    torch::nn::Sequential model(torch::nn::Conv2d(3, 8, 3), torch::nn::BatchNorm2d(8), torch::nn::Flatten(),
                                torch::nn::Linear(72, 4));
    model->eval();
    return [model, call = 0](X x) mutable {
      const c10::InferenceMode inference(++call % 2 == 0);
      const torch::NoGradGuard no_grad;
      return Tensors{model->forward(x[0]).softmax(1)};
    };
  };
  EXPECT_TRUE(is_fully_compiled(lockstep_with_state(make, normal({{2, 3, 5, 5}}))));
}

TEST(Capture, SparseAndConjugateTensors) {
  lockstep(
      [](X x) {
        const Tensor sparse = x[0].relu().to_sparse();
        const Tensor z = torch::complex(x[0] + 1, x[0]);
        return Tensors{sparse.mm(x[0] * 2) + 1, torch::imag(z.conj()) * 2, z.conj().mm(z)};
      },
      normal({{6, 6}}));
}

std::vector<float> seen_by_custom_op;

TORCH_LIBRARY(braze_test, library) {
  library.def("remember(Tensor x) -> Tensor");
  library.impl("remember", torch::dispatch(c10::DispatchKey::CPU, [](const Tensor& x) {
                 seen_by_custom_op.push_back(*x.const_data_ptr<float>());
                 return x + 1;
               }));
}

TEST(Capture, CustomOpsRunWhenTheyAreCalled) {
  const auto remember = c10::Dispatcher::singleton()
                            .findSchemaOrThrow("braze_test::remember", "")
                            .typed<Tensor(const Tensor&)>();
  const auto fast = compile([&](const Tensor& x) {
    const Tensor y = remember.call(x * 2);
    return y * seen_by_custom_op.back();
  });
  for (int call = 0; call < kCalls; ++call) {
    EXPECT_TRUE(matches(fast(torch::full({5}, 1.0 * call)), torch::full({5}, ((2.0 * call) + 1) * 2 * call)));
  }
  EXPECT_GT(fast.stats().compiled_calls, 0);
  EXPECT_EQ(fast.stats().fallback_ops.at("braze_test::remember"), 1);
}

}  // namespace
}  // namespace braze::test
