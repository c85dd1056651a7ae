#include <thread>

#include <torch/script.h>

#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

namespace nn = torch::nn;
using testing::HasSubstr;

Tensor twice(const Tensor& x) { return x + x; }

template <typename Model, typename Reference>
void expect_compiles(Model model, const Reference& reference) {
  const auto fast = compile(std::move(model));
  for (int call = 0; call < 4; ++call) {
    const Tensor x = torch::randn({5, 8});
    EXPECT_TRUE(matches(fast(x), reference(x)));
  }
  EXPECT_EQ(fast.stats().calls, 4);
  EXPECT_TRUE(is_fully_compiled(fast.stats())) << fast.explain();
}

TEST(Api, TakesEveryKindOfModel) {
  nn::Linear linear(8, 3);
  expect_compiles(linear, [&](const Tensor& x) { return linear(x); });
  expect_compiles(linear.ptr(), [&](const Tensor& x) { return linear(x); });
  expect_compiles(nn::AnyModule(linear), [&](const Tensor& x) { return linear(x); });
  expect_compiles(nn::Sequential(linear, nn::Tanh()), [&](const Tensor& x) { return linear(x).tanh(); });
  expect_compiles(twice, twice);
  expect_compiles(std::function<Tensor(Tensor)>(twice), twice);
  expect_compiles([owned = std::make_unique<int>(2)](const Tensor& x) { return x * *owned; }, twice);
  expect_compiles([calls = 0](const Tensor& x) mutable { return ++calls > 0 ? x + x : x; }, twice);
}

TEST(Api, UsesAPlainModuleInPlace) {
  struct Switch : nn::Module {
    Tensor forward(const Tensor& x) { return is_training() ? x.exp() : x.tanh(); }
  } model;
  const auto fast = compile(model, {.watch = {model}});
  for (int call = 0; call < kCalls; ++call) {
    model.train(call % 2 == 0);
    const Tensor x = torch::randn({9});
    EXPECT_TRUE(matches(fast(x), model.forward(x)));
  }
  EXPECT_EQ(fast.stats().graphs, 2);
}

TEST(Api, TakesTorchScript) {
  torch::jit::Module module("Scaled");
  const Tensor weight = torch::randn({8, 6}).requires_grad_();
  module.register_parameter("weight", weight, /*is_buffer=*/false);
  module.define(R"(
    def forward(self, x, scale: float):
        y = torch.tanh(x @ self.weight) * scale + 1
        return y * y, y.sum()
  )");
  const auto fast = compile(module);
  for (int call = 0; call < kCalls; ++call) {
    const Tensor x = torch::randn({5, 8});
    const double scale = 0.5 + call;
    const c10::IValue result = call % 2 == 0 ? fast(x, scale) : fast.forward({x, scale});
    const Tensor got = result.toTupleRef().elements()[0].toTensor();
    const Tensor want = (x.mm(weight).tanh() * scale + 1).square();
    EXPECT_TRUE(matches(got, want));
    EXPECT_TRUE(matches(torch::autograd::grad({got.sum()}, {weight})[0],
                        torch::autograd::grad({want.sum()}, {weight})[0]));
    // Eager calls in between let TorchScript optimise the module.
    module.forward({x, scale});
  }
  EXPECT_TRUE(is_fully_compiled(fast.stats())) << fast.explain();
  EXPECT_GE(fast.stats().graphs, 2) << "one is the backward pass";
}

TEST(Api, PassesNestedArgumentsAndResults) {
  const auto function = [](const std::tuple<Tensor, double>& scaled, const Tensors& terms,
                           const std::optional<Tensor>& shift, int64_t dim) {
    const Tensor y = std::get<0>(scaled) * std::get<1>(scaled) + terms[0] * terms[1];
    return std::tuple(Tensors{y.sum(dim)}, shift ? std::optional(y + *shift) : std::nullopt, dim + 1,
                      std::string("text"));
  };
  const auto fast = compile(function);
  for (int call = 0; call < 8; ++call) {
    const Tensor x = torch::randn({4, 9}).requires_grad_();
    const std::optional<Tensor> shift = call % 2 == 0 ? std::optional(torch::randn({9})) : std::nullopt;
    const std::tuple scaled(x, 0.5 + call);
    const auto [sums, shifted, number, text] = fast(scaled, Tensors{x, x}, shift, 1);
    const auto want = function(scaled, {x, x}, shift, 1);
    EXPECT_TRUE(matches(sums[0], std::get<0>(want)[0]));
    EXPECT_TRUE(matches(shifted.value_or(Tensor()), std::get<1>(want).value_or(Tensor())));
    EXPECT_EQ(number, 2);
    EXPECT_EQ(text, "text");
  }
  EXPECT_EQ(fast.stats().graphs, 2);
  EXPECT_GE(fast.stats().compiled_calls, 5);
}

TEST(Api, TakesBracedLists) {
  const auto product = compile([](const Tensors& x) { return x[0] * x[1]; });
  const Tensor x = torch::randn({9});
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(matches(product({x, x + 1}), x * (x + 1)));
  EXPECT_TRUE(is_fully_compiled(product.stats()));
}

TEST(Api, ReturnsNothingOrReferences) {
  Tensor total = torch::zeros({20});
  const auto add = compile([&](const Tensor& x) { total += x; });
  const auto scale = compile([](Tensor& x) -> Tensor& { return x.mul_(2); });
  for (int call = 0; call < 4; ++call) {
    add(torch::ones({20}));
    EXPECT_EQ(&scale(total), &total);
  }
  EXPECT_TRUE(matches(total, torch::full({20}, 30.0)));
  EXPECT_TRUE(is_fully_compiled(add.stats()));
  EXPECT_TRUE(is_fully_compiled(scale.stats()));
}

TEST(Api, ResultsAreTheCallersToKeep) {
  Tensors kept;
  {
    const auto fast = compile(twice);
    for (int call = 0; call < kCalls; ++call) kept.push_back(fast(torch::full({20000}, 1.0 * call)));
    EXPECT_TRUE(is_fully_compiled(fast.stats()));
  }
  for (int call = 0; call < kCalls; ++call)
    EXPECT_TRUE(matches(kept[call], torch::full({20000}, 2.0 * call)));
  EXPECT_EQ(kept.back().resize_({40000})[19999].item<float>(), 10);
}

TEST(Api, ExplainsBreaksAndFallbacks) {
  const auto fast = compile(
      [](const Tensor& x) { return std::get<0>((x * 2).sort()) * (x.sum().item<float>() > 0 ? 2 : 3); });
  EXPECT_THAT(fast.explain(), HasSubstr("Nothing is compiled"));
  for (int call = 0; call < 4; ++call) fast(torch::rand({9}));
  const Stats stats = fast.stats();
  EXPECT_EQ(stats.graphs, 2);
  EXPECT_EQ(stats.graph_breaks, 1);
  EXPECT_EQ(stats.fallback_ops, (std::map<std::string, int64_t>{{"aten::sort", 1}}));
  EXPECT_GE(stats.kernels, 2);
  EXPECT_GT(stats.compile_seconds, 0);
  EXPECT_THAT(fast.explain(), HasSubstr("at aten::_local_scalar_dense: the host needs a tensor's value"));
  EXPECT_THAT(fast.explain(), HasSubstr("aten::sort in 1 place: it has no decomposition"));
}

TEST(Api, EqualKernelsAreCompiledOnce) {
  const auto first = compile(twice);
  const auto second = compile(twice);
  for (int call = 0; call < 2; ++call) second(first(torch::ones({77})));
  EXPECT_EQ(first.stats().cache_hits, 0);
  EXPECT_EQ(second.stats().cache_hits, 1);
}

TEST(Api, CompiledFunctionsNest) {
  const auto inner = compile(twice);
  const Stats stats =
      lockstep([&](const Tensors& x) { return Tensors{inner(x[0].exp()) + 1}; }, normal({{30}}));
  EXPECT_TRUE(is_fully_compiled(stats));
  EXPECT_EQ(stats.kernels, 1);
}

TEST(Api, ThreadsShareOneFunction) {
  nn::Linear model(40, 50);
  const auto fast = compile(model);
  std::vector<std::jthread> threads;
  for (int64_t rows : {60, 60, 61, 61}) {
    threads.emplace_back([&, rows] {
      const torch::NoGradGuard no_grad;
      for (int call = 0; call < 20; ++call) {
        const Tensor x = torch::randn({rows, 40});
        EXPECT_TRUE(matches(fast(x), model(x)));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(fast.stats().graphs, 2);
  EXPECT_GE(fast.stats().compiled_calls, 70);
}

TEST(Api, MisuseNamesTheCause) {
  EXPECT_THAT(error_of([] { compile(nn::Linear(nullptr)); }), HasSubstr("the module holder is empty"));
  EXPECT_THAT(error_of([] { compile(std::function<void()>()); }), HasSubstr("is null"));
  EXPECT_THAT(error_of([] { compile(std::shared_ptr<nn::LinearImpl>()); }), HasSubstr("is null"));
  EXPECT_THAT(error_of([] { compile(torch::jit::Module("Empty")); }), HasSubstr("no forward method"));
  EXPECT_THAT(error_of([] { compile(torch::jit::Module()); }), HasSubstr("TorchScript module is empty"));
  EXPECT_THAT(error_of([] { compile(twice, {.mode = static_cast<Mode>(9)}); }), HasSubstr("9 is not a mode"));
  EXPECT_THAT(error_of([] { compile(twice, {.watch = {nn::Linear(nullptr)}}); }),
              HasSubstr("Options::watch"));
  auto first = compile(twice);
  const auto second = std::move(first);
  const auto call_first = [&] { first(torch::ones({2})); };  // NOLINT(bugprone-use-after-move)
  EXPECT_THAT(error_of(call_first), HasSubstr("moved from"));
}

}  // namespace
}  // namespace braze::test
