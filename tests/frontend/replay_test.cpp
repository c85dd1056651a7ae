// The guards that C++ and Python share are tested at length in tests/python/test_replay.py.
#include <torch/script.h>

#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

namespace nn = torch::nn;
namespace optim = torch::optim;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kSkipped = "skipped the host code";

template <typename Optimizer>
struct Trainer {
  template <typename Settings>
  explicit Trainer(const Settings& settings) : optimizer(model->parameters(), settings) {}

  static nn::Sequential make_model() {
    torch::manual_seed(0);
    nn::Sequential model(nn::Linear(nn::LinearOptions(6, 9).bias(false)), nn::BatchNorm1d(9), nn::Tanh(),
                         nn::Dropout(0.2), nn::Linear(9, 3));
    model->to(torch::kDouble);
    return model;
  }

  Tensor step(const Tensor& x, const Tensor& y) {
    ++host_calls;
    optimizer.zero_grad();
    Tensor loss = torch::cross_entropy_loss(model->forward(x), y);
    loss.backward();
    optimizer.step();
    return loss;
  }

  void change(int call) {
    if (call == 9) torch::save(optimizer, checkpoint);
    if (call == 12) optimizer.param_groups().front().options().set_lr(0.002);
    if (call == 19) model->eval();
    if (call == 26) torch::load(optimizer, checkpoint);
    torch::manual_seed(call);
  }

  nn::Sequential model = make_model();
  Optimizer optimizer;
  std::stringstream checkpoint;
  int host_calls = 0;
};

template <typename Optimizer, typename Settings>
void expect_replayed_training(const Settings& settings) {
  Trainer<Optimizer> eager(settings);
  Trainer<Optimizer> fast(settings);
  const auto step = compile([&](const Tensor& x, const Tensor& y) { return fast.step(x, y); },
                            {.mode = Mode::ReduceOverhead, .watch = {fast.model, fast.optimizer}});
  for (int call = 0; call < 40; ++call) {
    SCOPED_TRACE(call);
    const Tensor x = torch::randn({5, 6}, torch::kDouble);
    const Tensor y = torch::randint(3, {5});
    eager.change(call);
    const Tensor want = eager.step(x, y);
    fast.change(call);
    // The last calls go back to eager.
    ASSERT_TRUE(matches(call < 37 ? step(x, y) : fast.step(x, y), want));
    for (const auto& parameter : eager.model->named_parameters()) {
      const Tensor ours = fast.model->named_parameters()[parameter.key()];
      ASSERT_TRUE(matches(ours.grad(), parameter->grad()));
      ASSERT_TRUE(matches(ours, *parameter)) << parameter.key();
    }
    for (const auto& buffer : eager.model->named_buffers())
      ASSERT_TRUE(matches(fast.model->named_buffers()[buffer.key()], *buffer));
  }
  EXPECT_LT(fast.host_calls, 24) << step.explain();
  EXPECT_EQ(step.stats().graph_breaks, 0);
}

TEST(Replay, Sgd) { expect_replayed_training<optim::SGD>(optim::SGDOptions(0.05).momentum(0.9)); }
TEST(Replay, Adam) { expect_replayed_training<optim::Adam>(optim::AdamOptions(0.01).weight_decay(0.1)); }
TEST(Replay, AdamW) { expect_replayed_training<optim::AdamW>(optim::AdamWOptions(0.01).amsgrad(true)); }

template <typename Optimizer, typename Settings>
void expect_replays_under_a_schedule(const Settings& settings) {
  Trainer<Optimizer> eager(settings);
  Trainer<Optimizer> fast(settings);
  const auto step = compile([&](const Tensor& x, const Tensor& y) { return fast.step(x, y); },
                            {.mode = Mode::ReduceOverhead, .watch = {fast.model, fast.optimizer}});
  for (int call = 0; call < 60; ++call) {
    const Tensor x = torch::randn({5, 6}, torch::kDouble);
    const Tensor y = torch::randint(3, {5});
    const auto run = [&](Trainer<Optimizer>& trainer, const auto& function) {
      auto& options = static_cast<Settings&>(trainer.optimizer.param_groups().front().options());
      options.lr(0.01 / (call + 1));
      if constexpr (requires { options.betas(); }) options.betas({0.9 - (0.001 * call), 0.99});
      if constexpr (requires { options.momentum(); }) options.momentum(0.9 - (0.001 * call));
      torch::manual_seed(call);
      return function(x, y);
    };
    const Tensor want = run(eager, [&](const Tensor& a, const Tensor& b) { return eager.step(a, b); });
    // The last calls go back to eager.
    ASSERT_TRUE(matches(
        run(fast, [&](const Tensor& a, const Tensor& b) { return call < 57 ? step(a, b) : fast.step(a, b); }),
        want))
        << call;
  }
  EXPECT_LT(fast.host_calls, 20) << step.explain();
}

TEST(Replay, RatesAndMomentaThatChangeInEachStep) {
  expect_replays_under_a_schedule<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).nesterov(true));
  expect_replays_under_a_schedule<optim::Adam>(optim::AdamOptions(0.1));
  expect_replays_under_a_schedule<optim::AdamW>(optim::AdamWOptions(0.1));
  expect_replays_under_a_schedule<optim::RMSprop>(optim::RMSpropOptions(0.1).momentum(0.9));
  expect_replays_under_a_schedule<optim::Adagrad>(optim::AdagradOptions(0.1).lr_decay(0.1));
}

TEST(Replay, AValueThatTheHostReadsIsAGuard) {
  int host_calls = 0;
  const auto branch = [](const Tensor& total, const Tensor& x) {
    total.add_(torch::rand({3}));
    return x.sum().gt(0).item<bool>() ? x.sin() + total : x.cos();
  };
  const auto fast =
      compile([&](const Tensor& total, const Tensor& x) { return ++host_calls, branch(total, x); },
              {.mode = Mode::ReduceOverhead});
  const Tensor ours = torch::zeros({3});
  const Tensor theirs = torch::zeros({3});
  for (int call = 0; call < 40; ++call) {
    const Tensor x = torch::full({3}, call % 15 == 14 ? -1. : 1.);
    torch::manual_seed(call);
    const Tensor want = branch(theirs, x);
    torch::manual_seed(call);
    ASSERT_TRUE(matches(fast(ours, x), want) && matches(ours, theirs)) << call;
  }
  EXPECT_LT(host_calls, 15) << fast.explain();
}

TEST(Replay, NeedsItsModulesAndOptimizersNamed) {
  const auto explanation = [](auto&& trainer, bool model, bool optimizer) {
    Options options{.mode = Mode::ReduceOverhead};
    if (model) options.watch.emplace_back(trainer.model);
    if (optimizer) options.watch.emplace_back(trainer.optimizer);
    const auto step = compile([&](const Tensor& x, const Tensor& y) { trainer.step(x, y); }, options);
    for (int call = 0; call < 7; ++call) step(torch::randn({5, 6}, torch::kDouble), torch::randint(3, {5}));
    EXPECT_EQ(trainer.host_calls, 7);
    EXPECT_GT(step.stats().compiled_calls, 0);
    return step.explain();
  };
  const optim::SGDOptions sgd(0.1);
  EXPECT_THAT(explanation(Trainer<optim::SGD>(sgd), false, false), HasSubstr("no known module"));
  EXPECT_THAT(explanation(Trainer<optim::SGD>(sgd), false, true), HasSubstr("no known module"));
  EXPECT_THAT(explanation(Trainer<optim::SGD>(sgd), true, false), HasSubstr("no known optimizer"));
  struct OwnSgd : optim::SGD {
    using SGD::SGD;
  };
  EXPECT_THAT(explanation(Trainer<OwnSgd>(sgd), true, true), HasSubstr("no known optimizer"));
}

TEST(Replay, ModuleWatchesItself) {
  const torch::NoGradGuard no_grad;
  nn::Sequential model(nn::Linear(4, 4), nn::BatchNorm1d(4));
  const auto fast = compile(model, {.mode = Mode::MaxAutotune});
  for (int call = 0; call < 14; ++call) {
    model->train(call > 10);
    const Tensor x = torch::randn({3, 4});
    ASSERT_TRUE(matches(fast(x), model->forward(x)));
  }
  EXPECT_THAT(fast.explain(), HasSubstr(kSkipped));
}

TEST(Replay, ScriptModule) {
  torch::jit::Module script("Scale");
  script.register_buffer("factor", torch::randn({4}));
  script.define("def forward(self, x, n: int):\n  return {'a': [x * self.factor + n]}, (x, n)\n");
  const auto fast = compile(script, {.mode = Mode::ReduceOverhead});
  for (int call = 0; call < 14; ++call) {
    if (call == 9) script.setattr("factor", torch::randn({4}));
    const Tensor x = torch::randn({4});
    const int64_t n = call < 12 ? 2 : 3;
    const auto results = fast(x, n).toTupleRef().elements().vec();
    ASSERT_TRUE(matches(results[0].toGenericDict().at("a").toTensorList()[0],
                        x * script.attr("factor").toTensor() + n));
    ASSERT_TRUE(results[1].toTupleRef().elements()[0].toTensor().is_same(x));
    ASSERT_EQ(results[1].toTupleRef().elements()[1].toInt(), n);
  }
  EXPECT_THAT(fast.explain(), HasSubstr(kSkipped));
}

TEST(Replay, ContainersAndPlainValues) {
  const auto function = [](torch::data::Example<> batch, const std::optional<Tensor>& extra, double scale,
                           const std::string& name) {
    const Tensor data = std::move(batch.data);
    const Tensor sum = data * scale + batch.target + extra.value_or(batch.target);
    return std::pair(std::map<std::string, Tensors>{{name, {sum, sum.exp()}}}, scale);
  };
  const auto fast = compile(function, {.mode = Mode::ReduceOverhead});
  for (int call = 0; call < 14; ++call) {
    const torch::data::Example<> batch(torch::randn({5}), torch::randn({5}));
    const auto extra = call == 9 ? std::optional(torch::randn({5})) : std::nullopt;
    const double scale = call == 10 ? 0.5 : 2;
    const std::string name = call == 11 ? "b" : "a";
    const auto [got, got_scale] = fast(torch::data::Example<>(batch), extra, scale, name);
    ASSERT_TRUE(matches(got.at(name).at(1), function(batch, extra, scale, name).first.at(name).at(1)));
    ASSERT_EQ(got_scale, scale);
  }
  EXPECT_THAT(fast.explain(), HasSubstr(kSkipped));
}

TEST(Replay, RefusesOtherTypesAndOutParameters) {
  const auto opaque =
      compile([](std::unique_ptr<Tensor> x) { return *x * 2; }, {.mode = Mode::ReduceOverhead});
  const auto rebinding = compile([](Tensor& x) { x = x * 2; }, {.mode = Mode::ReduceOverhead});
  Tensor x = torch::ones({3});
  for (int call = 0; call < 7; ++call) {
    x = opaque(std::make_unique<Tensor>(x));
    rebinding(x);
  }
  EXPECT_TRUE(matches(x, torch::full({3}, 16384.0)));
  EXPECT_THAT(opaque.explain(), HasSubstr("cannot look into"));
  EXPECT_THAT(rebinding.explain(), HasSubstr("it changes a mode, an argument"));
  EXPECT_GT(std::min(opaque.stats().compiled_calls, rebinding.stats().compiled_calls), 0);
}

TEST(Replay, SeesReplacedCapturesAndFindsDrift) {
  Tensor shift = torch::ones({3});
  double scale = 2;
  std::vector<int> host_calls;
  int call = 0;
  const auto fast = compile(
      [&](const Tensor& x) {
        host_calls.push_back(call);
        return x * scale + shift;
      },
      {.mode = Mode::ReduceOverhead});
  for (call = 1; call <= 34; ++call) {
    if (call == 10) shift = torch::zeros({3});
    if (call == 32) {
      EXPECT_THAT(fast.explain(), Not(HasSubstr("drifted")));
      scale = 3;
    }
    const Tensor x = torch::randn({3});
    ASSERT_TRUE(matches(fast(x), x * scale + shift)) << call;
  }
  EXPECT_THAT(host_calls, testing::ElementsAre(1, 2, 3, 8, 10, 11, 16, 32, 33, 34));
  EXPECT_THAT(fast.explain(), HasSubstr("drifted"));
}

}  // namespace
}  // namespace braze::test
