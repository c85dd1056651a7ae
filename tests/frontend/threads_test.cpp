// tools/sanitize runs these under ThreadSanitizer, so they race on nothing that eager would race on.
#include <barrier>
#include <random>
#include <thread>

#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

namespace nn = torch::nn;

void in_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int number = 0; number < count; ++number) threads.emplace_back(work, number);
}

class Threads : public testing::TestWithParam<Mode> {};

TEST_P(Threads, ReadEachOthersPendingResults) {
  std::array<Tensor, 2> posted;
  std::barrier meeting(2);
  const auto exchange = compile(
      [&](const Tensor& x, const std::function<void(const Tensor&)>& post, const Tensor* other) {
        post(x * 2);
        meeting.arrive_and_wait();
        Tensor y = *other + x;
        meeting.arrive_and_wait();
        return y;
      },
      {.mode = GetParam()});
  in_threads(2, [&](int own) {
    for (int call = 0; call < 30; ++call) {
      const Tensor y =
          exchange(torch::full({64}, own + 1.0), [&](const Tensor& x) { posted[own] = x; }, &posted[1 - own]);
      EXPECT_TRUE(matches(y, torch::full({64}, 5.0 - own)));
    }
  });
  EXPECT_GT(exchange.stats().compiled_calls, 0);
}

TEST_P(Threads, ServeWhileStateChangesAndCallsFailAtRandom) {
  constexpr int kThreads = 4;
  constexpr int kRounds = 12;
  nn::Linear model(48, 48);
  model->weight.requires_grad_(false);
  model->bias.requires_grad_(false);
  const auto function = [&](const Tensor& x, bool fails) {
    const Tensor y = model(x).tanh();
    TORCH_CHECK(!fails, "interrupted");
    return model->is_training() ? y + x : y * x;
  };
  const auto fast = compile(function, {.mode = GetParam(), .watch = {model}});
  std::mt19937 changes(test_seed());
  // NOLINTNEXTLINE(bugprone-exception-escape)
  std::barrier between_rounds(kThreads, [&]() noexcept {
    const unsigned change = changes() % 4;
    if (change == 0) model->weight.neg_();
    if (change == 1) model->weight.set_data(torch::randn({48, 48}) / 7);
    if (change == 2) model->train(!model->is_training());
  });
  in_threads(kThreads, [&](int number) {
    std::mt19937 random(test_seed() + number + 1);
    for (int round = 0; round < kRounds; ++round) {
      for (unsigned calls = random() % 20; calls > 0; --calls) {
        const Tensor x = torch::randn({random() % 4 == 0 ? 9 : 8, 48});
        if (random() % 8 == 0) EXPECT_EQ(error_of([&] { fast(x, true); }), "interrupted");
        if (random() % 8 == 0) EXPECT_THAT(fast.explain(), testing::HasSubstr("ran compiled code"));
        EXPECT_TRUE(matches(fast(x, false), function(x, false)));
      }
      between_rounds.arrive_and_wait();
    }
  });
  EXPECT_GT(fast.stats().compiled_calls, 100);
  EXPECT_THAT(fast.explain(), testing::Not(testing::HasSubstr("drifted")));
}

TEST_P(Threads, TrainTheirOwnModelsWithOneFunction) {
  const auto step = [](const Tensor& weight, const Tensor& x) {
    const Tensor gradient = torch::autograd::grad({x.mm(weight).sin().square().mean()}, {weight}).front();
    const torch::NoGradGuard no_grad;
    weight.sub_(gradient, 0.1);
  };
  const auto fast = compile(step, {.mode = GetParam()});
  in_threads(4, [&](int) {
    const Tensor weight = torch::randn({12, 5}, torch::requires_grad());
    const Tensor twin = weight.detach().clone().requires_grad_();
    for (int call = 0; call < 20; ++call) {
      const Tensor x = torch::randn({16, 12});
      fast(weight, x);
      step(twin, x);
    }
    EXPECT_TRUE(matches(weight, twin));
  });
  EXPECT_GT(fast.stats().compiled_calls, 40);
}

INSTANTIATE_TEST_SUITE_P(Modes, Threads, testing::Values(Mode::Default, Mode::ReduceOverhead));

}  // namespace
}  // namespace braze::test
