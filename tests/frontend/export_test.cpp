// What export, compare and profile do for C++ alone. tests/python covers what the languages share.
#include "tests/support/lockstep.h"
#include "tests/support/scratch.h"

namespace braze::test {
namespace {

namespace nn = torch::nn;
namespace optim = torch::optim;
using testing::HasSubstr;

nn::Sequential make_model() {
  nn::Sequential model(nn::Linear(nn::LinearOptions(12, 20).bias(false)), nn::BatchNorm1d(20), nn::Tanh(),
                       nn::Linear(20, 3));
  model->to(torch::kDouble);
  return model;
}

std::tuple<Tensor, Tensor> batch() { return {torch::randn({9, 12}, torch::kDouble), torch::randint(3, {9})}; }

auto step_of(nn::Sequential model, optim::Optimizer& optimizer) {
  return [model, &optimizer](const Tensor& x, const Tensor& y) mutable {
    optimizer.zero_grad();
    const Tensor loss = torch::cross_entropy_loss(model->forward(x), y);
    loss.backward();
    optimizer.step();
    return loss;
  };
}

template <typename Optimizer, typename Options>
void expect_training_follows_eager(const Options& options, int steps_before) {
  const Scratch file;
  const nn::Sequential model = make_model();
  Optimizer optimizer(model->parameters(), options);
  auto step = step_of(model, optimizer);
  for (int i = 0; i < steps_before; ++i) std::apply(step, batch());
  const size_t states = optimizer.state().size();
  export_library(step, batch(), file / "step.so", {.watch = {model, optimizer}});
  EXPECT_EQ(optimizer.state().size(), states);

  const Library library = load(file / "step.so");
  for (const double rate : {0.02, 0.01, 0.03}) {
    const auto [x, y] = batch();
    optimizer.param_groups().front().options().set_lr(rate);
    EXPECT_TRUE(matches(library(x, y, rate).front(), step(x, y).detach()));
  }
  const std::map<std::string, Tensor> state = library.state();
  for (const auto& parameter : model->named_parameters())
    EXPECT_TRUE(matches(state.at(parameter.key()), parameter->detach()));
  if constexpr (requires { options.betas(); })
    EXPECT_EQ(state.at("3.bias.step").item<int64_t>(), steps_before + 3);
}

TEST(Export, TrainingFollowsEager) {
  for (const int steps_before : {0, 2}) {
    expect_training_follows_eager<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).weight_decay(0.01),
                                              steps_before);
    expect_training_follows_eager<optim::Adam>(optim::AdamOptions(0.1).amsgrad(true), steps_before);
    expect_training_follows_eager<optim::AdamW>(optim::AdamWOptions(0.1), steps_before);
    expect_training_follows_eager<optim::RMSprop>(optim::RMSpropOptions(0.1).momentum(0.5).centered(true),
                                                  steps_before);
    expect_training_follows_eager<optim::Adagrad>(optim::AdagradOptions(0.1).lr_decay(0.1), steps_before);
  }
}

TEST(Export, AModuleNamesItsWeights) {
  const Scratch file;
  nn::Linear model(4, 2);
  const Tensor x = torch::randn({3, 4});
  export_library(model, x, file / "by holder.so");
  export_library(*model, x, file / "by reference.so");
  for (const char* name : {"by holder.so", "by reference.so"}) {
    const Library library = load(file / name);
    EXPECT_TRUE(matches(library(x).front(), model(x).detach()));
    library.set_state({{"weight", torch::zeros({2, 4})}});
    EXPECT_TRUE(library(x).front().equal(model->bias.expand({3, 2})));
    EXPECT_THAT(error_of([&] { library(x, x); }), HasSubstr("has 1 input, but the call has 2"));
  }
}

TEST(Export, AnOptimizerMustBeWatchedAndKnown) {
  const Scratch file;
  const nn::Sequential model = make_model();
  const Tensor before = model->parameters().front().detach().clone();
  const auto refuses = [&](optim::Optimizer&& optimizer, bool is_watched, const char* message) {
    const ExportOptions options{.watch = is_watched ? std::vector<Watched>{model, optimizer}
                                                    : std::vector<Watched>{model}};
    EXPECT_THAT([&] { export_library(step_of(model, optimizer), batch(), file / "step.so", options); },
                testing::ThrowsMessage<std::runtime_error>(HasSubstr(message)));
  };
  refuses(optim::SGD(model->parameters(), optim::SGDOptions(0.1).momentum(0.9)), false, "`watch`");
  refuses(optim::Adam(model->parameters()), false, "`watch`");
  struct OwnSgd : optim::SGD {
    using SGD::SGD;
  };
  refuses(OwnSgd(model->parameters(), 0.1), true, "It takes SGD, Adam");
  EXPECT_TRUE(model->parameters().front().equal(before));
}

TEST(Measure, AStepIsLeftAsItWas) {
  const nn::Sequential model = make_model();
  optim::Adam optimizer(model->parameters());
  auto step = step_of(model, optimizer);
  std::apply(step, batch());
  const Tensor before = model->parameters().front().detach().clone();

  const Comparison comparison =
      compare(step, batch(), {{Mode::Default, Mode::ReduceOverhead}, {model, optimizer}, 1});
  ASSERT_EQ(comparison.rows.size(), 2);
  for (const Comparison::Row& row : comparison.rows) {
    EXPECT_GT(row.stats.compiled_calls, 0);
    EXPECT_EQ(row.stats.cache_hits, 0);
    EXPECT_LT(row.largest_difference, 1e-12);
  }
  const Profile times = profile(step, batch(), {.watch = {model, optimizer}, .calls = 2});
  EXPECT_THAT((std::array{times.forward_seconds, times.backward_seconds, times.optimizer_seconds,
                          times.host_seconds}),
              testing::Each(testing::Gt(0)));

  EXPECT_TRUE(model->parameters().front().equal(before));
  EXPECT_EQ(static_cast<optim::AdamParamState&>(*optimizer.state().begin()->second).step(), 1);
}

}  // namespace
}  // namespace braze::test
