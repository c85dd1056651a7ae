#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

using testing::HasSubstr;
using X = const Tensors&;

TEST(Errors, OpsBeforeAnExceptionStillRun) {
  const auto fast = compile([](const Tensor& x, bool fail) {
    x.add_(1);
    if (fail) throw std::runtime_error("host error");
    x.mul_(2);
  });
  const Tensor x = torch::zeros({9});
  for (int call = 0; call < 3; ++call) fast(x, false);
  for (int call = 0; call < 3; ++call) EXPECT_THROW(fast(x, true), std::runtime_error);
  fast(x, false);
  EXPECT_TRUE(matches(x, torch::full({9}, 36.0)));
  EXPECT_GE(fast.stats().compiled_calls, 3);
}

TEST(Errors, ShapeErrorsComeWhereEagersDo) {
  lockstep(
      [](X x) {
        const Tensor y = x[0].mul_(2).exp();
        try {
          return Tensors{y.mm(x[1]) + 1};
        } catch (const c10::Error&) {
          return Tensors{y + x[1].sum()};
        }
      },
      [](int call) { return Tensors{torch::randn({3, 4}), torch::randn({call % 4 == 3 ? 5 : 4, 6})}; }, 12);
}

TEST(Errors, BadLabelsAreRefusedAtTheCall) {
  int reached_end = 0;
  lockstep(
      [&](X x) {
        const Tensor loss = torch::nll_loss(x[0].mul_(2), x[1]);
        x[0].add_(1);
        ++reached_end;
        return Tensors{loss};
      },
      [](int call) { return Tensors{torch::randn({4, 3}), torch::tensor({0, 2, call == 4 ? 3 : 1, -100})}; });
  EXPECT_EQ(reached_end, 2 * (kCalls - 1));
}

TEST(Errors, ScalarsThatOverflowAreRefused) {
  lockstep([](X x) { return Tensors{x[0].exp().fill_(x[1].item<double>())}; },
           [](int call) {
             return Tensors{torch::randn({9}), torch::tensor(call == 4 ? 1e300 : 0.5, torch::kDouble)};
           });
}

// In these, the error comes at the flush. The arguments must still end as eager leaves them.
TEST(Errors, AFailedCheckStopsLaterWrites) {
  const auto inputs = [](int call) {
    return Tensors{torch::rand({4, 3}) * (call == 4 ? 9 : 0.5), torch::zeros({4, 3})};
  };
  lockstep([](X x) { return Tensors{torch::binary_cross_entropy(x[0].mul_(2), x[1] + 0.5), x[1].add_(1)}; },
           inputs);
  lockstep(
      [](X x) { return Tensors{torch::nll_loss(x[0].mul_(2), x[0].amax(1).to(torch::kLong)), x[1].add_(1)}; },
      inputs);
  lockstep([](X x) { return Tensors{x[1].gather(1, x[0].mul_(2).to(torch::kLong)), x[1].add_(1)}; }, inputs);
}

/// Trains on twelve batches, of which two have a bad label, and returns the weights and Adam's state.
Tensors train_past_bad_labels(std::optional<Mode> mode, bool watches,
                              const std::function<Tensor(const Tensor&, const Tensor&)>& loss) {
  torch::manual_seed(0);
  torch::nn::Linear model(4, 3);
  torch::optim::Adam optimizer(model->parameters());
  const auto step = [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    loss(model(x), y).backward();
    optimizer.step();
  };
  Options options{.mode = mode.value_or(Mode::Default)};
  if (watches) options.watch = {model, optimizer};
  const auto fast = compile(step, options);
  for (int call = 0; call < 12; ++call) {
    const bool is_bad = call == 5 || call == 9;
    const Tensor x = torch::randn({5, 4});
    const Tensor y = torch::rand({5, 3}) + (is_bad ? 7 : 0);
    EXPECT_EQ(error_of([&] { mode ? fast(x, y) : step(x, y); }) != "no error", is_bad);
  }
  EXPECT_GE(fast.stats().compiled_calls, mode ? 8 : 0);
  const auto& state =
      static_cast<torch::optim::AdamParamState&>(*optimizer.state().at(model->weight.unsafeGetTensorImpl()));
  return {model->weight, model->bias, state.exp_avg(), state.exp_avg_sq(), torch::tensor(state.step())};
}

TEST(Errors, ALoopMayGoOnAfterABadLabel) {
  const auto computed = [](const Tensor& scores, const Tensor& y) {
    return torch::cross_entropy_loss(scores, y.sum(1).to(torch::kLong));
  };
  const auto given = [](const Tensor& scores, const Tensor& y) {
    return torch::binary_cross_entropy(scores.sigmoid(), y);
  };
  const auto expect_as_eager = [](Mode mode, bool watches, const auto& loss) {
    const Tensors got = train_past_bad_labels(mode, watches, loss);
    const Tensors want = train_past_bad_labels(std::nullopt, watches, loss);
    for (size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(matches(got[i], want[i])) << i;
  };
  for (const Mode mode : {Mode::Default, Mode::ReduceOverhead}) {
    expect_as_eager(mode, /*watches=*/true, computed);
    expect_as_eager(mode, /*watches=*/true, given);
    expect_as_eager(mode, /*watches=*/false, given);
  }
}

TEST(Errors, WritesBeforeAFailureSurviveLaterOverwrites) {
  const auto inputs = [](int call) {
    return Tensors{torch::rand({9}) * (call == 4 ? 9 : 0.5), torch::zeros({9})};
  };
  lockstep(
      [](X x) {
        x[1].add_(1);
        const Tensor loss = torch::binary_cross_entropy(x[0] * 2, x[0]);
        return Tensors{loss, x[1].mul_(5)};
      },
      inputs);
}

TEST(Errors, AFunctionMayGoOnAfterUsingATensorWithoutValue) {
  const Tensor broken = torch::ones({5});
  broken.storage().unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_("no value");
  lockstep(
      [&](X x) {
        const Tensor y = x[0].exp();
        EXPECT_THAT(error_of([&] { x[1].add(broken); }), HasSubstr("no value"));
        return Tensors{y + x[2]};
      },
      normal({{5}, {5}, {5}}));
}

TEST(Errors, ResultsThatWereNeverComputedThrow) {
  Tensor early;
  Tensor late;
  Tensor filled;
  const auto fast = compile([&](const Tensor& x) {
    early = x * 2;
    late = torch::binary_cross_entropy(early, x) + 1;
    filled = torch::zeros({5});
  });
  for (int call = 0; call < 3; ++call) fast(torch::full({5}, 0.25));
  EXPECT_THAT(error_of([&] { fast(torch::ones({5})); }), HasSubstr("between 0 and 1"));
  EXPECT_TRUE(matches(early, torch::full({5}, 2.0)));
  EXPECT_THAT(error_of([&] { late.item(); }), HasSubstr("has no value"));
  EXPECT_THAT(error_of([&] { filled.sum(); }), HasSubstr("has no value"));
  fast(torch::full({5}, 0.25));
  EXPECT_NEAR(late.item<double>(), 1 + std::numbers::ln2, 1e-6);
  EXPECT_EQ(fast.stats().compiled_calls, 4);
}

}  // namespace
}  // namespace braze::test
