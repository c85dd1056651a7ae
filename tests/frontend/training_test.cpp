#include "benchmarks/agreement.h"
#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

namespace nn = torch::nn;
namespace optim = torch::optim;
using benchmarks::Batch;
using X = const Tensors&;

/// The results of a step, then copies of everything that it may change.
Tensors with_state(Tensors results, const nn::Module& model) {
  for (const Tensor& parameter : model.parameters())
    results.insert(results.end(), {parameter.detach().clone(), parameter.grad()});
  for (const Tensor& buffer : model.buffers()) results.push_back(buffer.clone());
  return results;
}

/// In float64, where differences in rounding stay small over several steps.
template <typename Optimizer, typename Options>
Stats train(
    const Options& options, const std::function<void(nn::Module&)>& before_step = [](nn::Module&) {}) {
  const auto make = [&]() -> Function {
    nn::Sequential model(nn::Linear(6, 37), nn::Tanh(), nn::Linear(37, 2));
    model->to(torch::kDouble);
    const auto optimizer = std::make_shared<Optimizer>(model->parameters(), options);
    const auto schedule = std::make_shared<optim::StepLR>(*optimizer, 2, 0.5);
    return [=](X x) mutable {
      optimizer->zero_grad();
      const Tensor loss = torch::mse_loss(model->forward(x[0]), x[1]);
      loss.backward();
      before_step(*model);
      optimizer->step();
      schedule->step();
      return with_state({loss}, *model);
    };
  };
  return lockstep_with_state(make, normal({{9, 6}, {9, 2}}, torch::kDouble), 8);
}

void expect_one_graph(const Stats& stats) {
  EXPECT_TRUE(is_fully_compiled(stats));
  EXPECT_EQ(stats.graphs, 1);
  EXPECT_GE(stats.compiled_calls, stats.calls - 3);
}

TEST(Training, Sgd) {
  expect_one_graph(train<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).nesterov(true).weight_decay(0.01)));
}
TEST(Training, Adam) { expect_one_graph(train<optim::Adam>(optim::AdamOptions(0.01).weight_decay(0.01))); }
TEST(Training, AdamW) { expect_one_graph(train<optim::AdamW>(optim::AdamWOptions(0.01))); }
TEST(Training, Amsgrad) { expect_one_graph(train<optim::Adam>(optim::AdamOptions(0.01).amsgrad(true))); }
TEST(Training, RmsProp) {
  expect_one_graph(train<optim::RMSprop>(optim::RMSpropOptions(0.01).momentum(0.5).centered(true)));
}
TEST(Training, Adagrad) { expect_one_graph(train<optim::Adagrad>(optim::AdagradOptions(0.1).lr_decay(0.1))); }

TEST(Training, ClipsGradients) {
  train<optim::SGD>(optim::SGDOptions(0.1),
                    [](nn::Module& model) { nn::utils::clip_grad_norm_(model.parameters(), 0.3); });
}

TEST(Training, Lbfgs) {
  const auto make = []() -> Function {
    nn::Linear model(6, 2);
    model->to(torch::kDouble);
    const auto optimizer = std::make_shared<optim::LBFGS>(
        model->parameters(), optim::LBFGSOptions(0.5).max_iter(2).history_size(2));
    return [=](X x) mutable {
      const auto closure = [&] {
        optimizer->zero_grad();
        Tensor loss = torch::mse_loss(model(x[0]), x[1]);
        loss.backward();
        return loss;
      };
      return with_state({optimizer->step(closure)}, *model);
    };
  };
  lockstep_with_state(make, normal({{9, 6}, {9, 2}}, torch::kDouble), 4);
}

TEST(Training, NormsKeepRunningStatistics) {
  const auto make = []() -> Function {
    nn::Sequential model(nn::BatchNorm1d(4),
                         nn::BatchNorm1d(nn::BatchNorm1dOptions(4).momentum(std::nullopt)),
                         nn::InstanceNorm1d(nn::InstanceNorm1dOptions(4).track_running_stats(true)));
    return [model, call = 0](X x) mutable {
      model->train(++call % 3 != 0);
      return with_state({model->forward(x[0] * 3 + call)}, *model);
    };
  };
  lockstep_with_state(make, normal({{5, 4, 37}}), 12);
}

TEST(Training, ResumesFromACheckpoint) {
  const auto make = []() -> Function {
    nn::Linear model(6, 20);
    const auto optimizer =
        std::make_shared<optim::SGD>(model->parameters(), optim::SGDOptions(0.1).momentum(0.9));
    Function step = [=](X x) mutable {
      optimizer->zero_grad();
      model(x[0]).square().mean().backward();
      optimizer->step();
      return with_state({}, *model);
    };
    step({torch::randn({9, 6})});
    std::array<std::stringstream, 2> files;
    torch::save(model, files[0]);
    torch::save(*optimizer, files[1]);
    torch::load(model, files[0]);
    torch::load(*optimizer, files[1]);
    return step;
  };
  expect_one_graph(lockstep_with_state(make, normal({{9, 6}})));
}

TEST(Training, WeightsMayChangeBetweenCalls) {
  nn::Sequential model(nn::Conv2d(3, 20, 3), nn::BatchNorm2d(20), nn::ReLU());
  model->eval();
  const torch::NoGradGuard no_grad;
  const auto fast = compile(model);
  for (int call = 0; call < kCalls; ++call) {
    model->parameters()[0].data_ptr<float>()[5] += 1;
    model->buffers()[0].set_data(torch::randn({20}));
    const Tensor x = torch::randn({2, 3, 6, 6});
    EXPECT_TRUE(matches(fast(x), model->forward(x)));
  }
  expect_one_graph(fast.stats());
}

TEST(Training, LayersWithoutDecompositionsMatchEager) {
  const auto make = []() -> Function {
    const nn::Embedding embedding(11, 16);
    const nn::TransformerEncoderLayer encoder(nn::TransformerEncoderLayerOptions(16, 2).dim_feedforward(24));
    const nn::LSTM lstm(16, 8);
    const nn::Conv1d grouped(nn::Conv1dOptions(8, 8, 3).groups(4));
    const nn::ModuleList all(embedding, encoder, lstm, grouped);
    return [=](X x) {
      all.ptr()->zero_grad();
      const Tensor states =
          std::get<0>(lstm.ptr()->forward(encoder.ptr()->forward(embedding.ptr()->forward(x[0]))));
      const Tensor loss = grouped.ptr()->forward(states.permute({1, 2, 0})).square().sum();
      loss.backward();
      return with_state({loss}, *all);
    };
  };
  lockstep_with_state(make, [](int) { return Tensors{torch::randint(11, {5, 3}, torch::kLong)}; });
}

// No ReLU flips in float64, so every single gradient and buffer can be held to a tight bound.
TEST(Training, Resnet18InFloat64) {
  const auto make = []() -> Function {
    const auto trainer =
        std::make_shared<benchmarks::Trainer>(benchmarks::find_workload("resnet18-cifar"), 0, torch::kDouble);
    return [=](X x) {
      trainer->model->zero_grad();
      const Tensor loss = nn::functional::cross_entropy(trainer->model->forward(x[0]), x[1]);
      loss.backward();
      return with_state({loss}, *trainer->model);
    };
  };
  const auto inputs = [](int) {
    return Tensors{torch::randn({8, 3, 32, 32}, torch::kDouble), torch::randint(10, {8}, torch::kLong)};
  };
  EXPECT_TRUE(is_fully_compiled(lockstep_with_state(make, inputs, 2)));
}

TEST(Training, Resnet18UnderAdamAndASchedule) {
  const benchmarks::Workload& workload = benchmarks::find_workload("resnet18-cifar");
  benchmarks::Trainer trainer(workload, 0);
  optim::StepLR schedule(*trainer.optimizer, 2, 0.5);
  const auto step = compile([&](const Batch& batch) {
    Tensor loss = trainer.step(batch);
    schedule.step();
    return loss;
  });
  for (int call = 0; call < 3; ++call) step(workload.batch());
  std::vector<Batch> batches(8);
  std::ranges::generate(batches, workload.batch);
  const std::vector<benchmarks::Error> errors = measure_errors(workload, trainer, step, batches);
  EXPECT_EQ(errors.size(), 4);
  for (const benchmarks::Error& error : errors) {
    const std::string figures = c10::str(error.kind, ": ", error.compiled, "; eager: ", error.eager);
    RecordProperty(error.kind, figures);
    EXPECT_TRUE(error.is_acceptable()) << figures;
  }
  EXPECT_LT(trainer.optimizer->param_groups()[0].options().get_lr(), 2e-4);
  expect_one_graph(step.stats());
}

}  // namespace
}  // namespace braze::test
