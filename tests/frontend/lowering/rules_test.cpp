// Each decomposition against eager. A new op needs one line here.
#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

namespace F = torch::nn::functional;
using X = const Tensors&;

struct Case {
  const char* name;
  Tensor (*compute)(X x);
  bool differentiable = true;
};

Tensor labels(const Tensor& scores) { return scores.detach().argmax(1); }
Tensor above_zero(const Tensor& x) { return x.abs() + 0.5; }

// x[0], x[1] and x[2] are matrices of one shape; x[3] is one row.
// clang-format off
const Case kMatrixCases[] = {
    {"add", [](X x) { return x[0].add(x[3], 2.5) + x[1] + 3; }},
    {"sub", [](X x) { return x[0].sub(x[1], 3) - x[3] - 0.25; }},
    {"rsub", [](X x) { return torch::rsub(x[0], 1.5, 2) + torch::rsub(x[1], x[3]); }},
    {"mul_div", [](X x) { return x[0] * x[3] / above_zero(x[1]) * 0.3 / 7; }},
    {"addcmul", [](X x) { return x[0].addcmul(x[1], x[3], 0.3).addcdiv(x[2], above_zero(x[1]), -2); }},
    {"lerp", [](X x) { return x[0].lerp(x[1], 0.1) + x[0].lerp(x[1], 0.9) + x[0].lerp(x[1], x[2]); }},
    {"pow", [](X x) { return x[0].pow(2) + x[1].pow(3) + above_zero(x[2]).pow(0.5) + above_zero(x[0]).pow(-1); }},
    {"extrema", [](X x) { return x[0].maximum(x[1]).minimum(x[3]); }},
    {"clamp", [](X x) { return x[0].clamp(-0.5, 0.7) + x[1].clamp_min(0.1) + x[2].clamp_max(0.2); }},
    {"roots", [](X x) { return above_zero(x[0]).sqrt() - above_zero(x[1]).rsqrt() + above_zero(x[2]).reciprocal(); }},
    {"exp_log", [](X x) { return x[0].exp() + above_zero(x[1]).log() + x[2].abs().log1p(); }},
    {"tanh_erf", [](X x) { return x[0].tanh() * x[1].erf().sum(1, true); }},
    {"rounding", [](X x) { return (x[0] * 4).floor() + x[1].ceil() + x[2].trunc() + x[0].round() + x[1].sign(); }},
    {"where", [](X x) { return torch::where(x[0] > x[3], x[1], -x[2]).masked_fill(x[1] <= 0.1, 4); }},
    {"logic", [](X x) { return ((x[0] > 0) & (x[1] < 0)).logical_or(~(x[2] >= 1)) ^ x[0].ne(x[1]).logical_not(); }, false},
    {"casts", [](X x) { return (x[0] * 9).to(torch::kInt) * x[1].to(torch::kBool) + (x[2] * 5).to(torch::kLong) / 2; }, false},
    {"integers", [](X x) { const Tensor i = (x[0] * 99).to(torch::kLong); return (i * i - 7 + (i & 5)).abs().sum(0) + i.max(); }, false},
    {"promotion", [](X x) { return x[0].to(torch::kFloat) * x[1].sum().to(torch::kDouble).round() + x[2].to(torch::kDouble); }, false},
    {"cat", [](X x) { return torch::cat({x[0], x[1].narrow(1, 1, 2), x[2] * 2}, 1) + 1; }},
    {"stack_select", [](X x) { return torch::stack({x[0][1], x[3], x[1][0]}, 1); }},
    {"relu", [](X x) { return x[0].relu() + (x[1] + 1).relu_(); }},
    {"leaky_relu", [](X x) { return torch::leaky_relu(x[0], 0.2) + torch::hardtanh(x[1], -0.5, 1); }},
    {"sigmoid", [](X x) { return x[0].sigmoid() + torch::silu(x[1]) + torch::log_sigmoid(x[2]); }},
    {"gelu", [](X x) { return torch::gelu(x[0]) + torch::gelu(x[1], "tanh"); }},
    {"softmax", [](X x) { return x[0].softmax(1) + x[1].softmax(0); }},
    {"log_softmax", [](X x) { return (x[0] * 3).log_softmax(-1) + x[1].log_softmax(0); }},
    {"sum", [](X x) { return x[0].sum(1, true) + x[1].sum(0) + x[2].sum(); }},
    {"mean", [](X x) { return x[0].mean(1, true) + x[1].t().mean(1) + x[2].mean(); }},
    {"variance", [](X x) { return x[0].var(1, true, true) + x[1].std(0, false); }},
    {"norm", [](X x) { return x[0].norm() + x[1].norm(1, 0) + torch::linalg_vector_norm(x[2], 2, 1, true); }},
    {"amax", [](X x) { return x[0].amax(1, true) + x[1].amin(0) + x[2].max() + x[2].min(); }, false},
    {"argmax", [](X x) { return x[0].round().argmax(1, true) + x[1].round().argmin(0) + x[2].t().argmax(); }, false},
    {"max_dim", [](X x) { const auto [value, at] = x[0].max(1); return value + at + std::get<1>(x[1].min(1)); }, false},
    {"any_all", [](X x) { return (x[0] > 2).any(1, true) ^ (x[1] > -2).all(0) ^ (x[2] > 3).any(); }, false},
    {"mse", [](X x) { return torch::mse_loss(x[0], x[1]) + torch::mse_loss(x[0], x[2], at::Reduction::None); }},
    {"bce", [](X x) { return torch::binary_cross_entropy(x[0].sigmoid(), x[1].detach().sigmoid(), x[3].detach().abs()); }},
    {"bce_with_logits", [](X x) { return torch::binary_cross_entropy_with_logits(x[0], x[1].detach().sigmoid()); }},
    {"cross_entropy", [](X x) { return F::cross_entropy(x[0], labels(x[1])); }},
    {"nll_weighted", [](X x) { return torch::nll_loss(x[0], labels(x[1]), above_zero(x[3]).detach(), at::Reduction::Mean, 1); }},
    {"nll_each", [](X x) { return torch::nll_loss(x[0], labels(x[1]), {}, at::Reduction::None, 2); }},
    {"layer_norm", [](X x) { return torch::layer_norm(x[0], x[3].size(0), x[3], x[1][0]) + torch::layer_norm(x[2], x[2].sizes()); }},
    {"batch_norm", [](X x) { return torch::batch_norm(x[0], x[3], x[1][0], {}, {}, true, 0.1, 1e-2, false); }},
    {"addmm", [](X x) { return torch::addmm(x[3], x[0].t(), x[1], 0.5, 2); }},
    {"vectors", [](X x) { return x[0].mv(x[3]) + x[3].dot(x[1][0]) + x[2].select(1, 0).addmv(x[1], x[3]); }},
};

// x[0] is a batch of images; x[1] and x[2] have one number for each channel.
const Case kImageCases[] = {
    {"max_pool", [](X x) { return torch::max_pool2d(x[0], 2); }},
    {"max_pool_ties", [](X x) { return torch::max_pool2d(x[0].relu(), 3, 2, 1); }},
    {"max_pool_dilated", [](X x) { return torch::max_pool2d(x[0], {3, 2}, {1, 3}, {1, 0}, {2, 1}, true); }},
    {"max_pool_indices", [](X x) { return std::get<1>(torch::max_pool2d_with_indices(x[0].round().log(), 3, 1, 1)); }, false},
    {"max_pool_unbatched", [](X x) { return torch::max_pool2d(x[0][0], 3, 2); }},
    {"avg_pool", [](X x) { return torch::avg_pool2d(x[0], 3, 2, 1, true); }},
    {"avg_pool_inside", [](X x) { return torch::avg_pool2d(x[0], {2, 3}, {1, 2}, 1, true, false); }},
    {"avg_pool_divisor", [](X x) { return torch::avg_pool2d(x[0], 2, {}, 0, false, true, 3); }},
    {"adaptive_avg_pool", [](X x) { return torch::adaptive_avg_pool2d(x[0], {2, 3}) + torch::adaptive_avg_pool2d(x[0], {1, 1}); }},
    {"batch_norm_training", [](X x) { return torch::batch_norm(x[0], x[1], x[2], {}, {}, true, 0.1, 1e-5, false); }},
    {"batch_norm_plain", [](X x) { return torch::batch_norm(x[0], {}, {}, {}, {}, true, 0.1, 1e-5, false); }},
    {"batch_norm_eval", [](X x) { return torch::batch_norm(x[0], x[1], x[2], x[2].detach(), above_zero(x[1]).detach(), false, 0.1, 1e-5, false); }},
};
// clang-format on

void check(const Case& test_case, const Inputs& inputs) {
  const Function function = [&](X x) { return Tensors{test_case.compute(x)}; };
  EXPECT_TRUE(
      is_fully_compiled(lockstep(test_case.differentiable ? with_gradients(function) : function, inputs, 3)));
}

std::string name_of(const testing::TestParamInfo<Case>& info) { return info.param.name; }

using MatrixRule = testing::TestWithParam<Case>;
using ImageRule = testing::TestWithParam<Case>;

TEST_P(MatrixRule, MatchesEager) {
  // Below one vector, with a tail, and split over threads.
  const std::tuple<int64_t, int64_t, torch::Dtype> variants[] = {
      {4, 3, torch::kFloat}, {5, 37, torch::kFloat}, {70, 520, torch::kFloat}, {6, 21, torch::kDouble}};
  for (const auto& [rows, columns, dtype] : variants) {
    SCOPED_TRACE(testing::Message() << rows << "x" << columns << " " << dtype);
    check(GetParam(), normal({{rows, columns}, {rows, columns}, {rows, columns}, {columns}}, dtype));
  }
}

TEST_P(ImageRule, MatchesEager) {
  for (const auto format : {torch::MemoryFormat::Contiguous, torch::MemoryFormat::ChannelsLast}) {
    for (const int64_t channels : {3, 70}) {
      SCOPED_TRACE(testing::Message() << channels << " channels, " << format);
      check(GetParam(), [&](int) {
        return Tensors{torch::randn({3, channels, 10, 21}).contiguous(format), torch::randn({channels}),
                       torch::randn({channels})};
      });
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, MatrixRule, testing::ValuesIn(kMatrixCases), name_of);
INSTANTIATE_TEST_SUITE_P(, ImageRule, testing::ValuesIn(kImageCases), name_of);

Inputs special_values(int64_t repeats) {
  return [=](int) {
    const Tensor values =
        torch::tensor({-HUGE_VAL, -200.0, -1.5, -0.0, 0.0, 1e-30, 0.5, 1.0, 90.0, HUGE_VAL, double{NAN}});
    return Tensors{values.repeat(values.numel() * repeats),
                   values.repeat_interleave(values.numel()).repeat(repeats)};
  };
}

TEST(Rules, KeepSpecialValues) {
  const auto function = [](X x) {
    const Tensor& a = x[0];
    const Tensor& b = x[1];
    return Tensors{a * 0,
                   a.sub(a),
                   a.maximum(b),
                   a.minimum(b),
                   a.clamp(-1, 1),
                   a.clamp(b, b + 1),
                   a.relu(),
                   a.sign(),
                   a.exp(),
                   a.log(),
                   a.log1p(),
                   a.tanh(),
                   a.erf(),
                   a.sigmoid(),
                   a.pow(0.5),
                   a.pow(-2),
                   a.pow(0),
                   a / b,
                   a.isnan(),
                   a < b,
                   a >= b,
                   a != b,
                   a.to(torch::kBool),
                   a.amax(),
                   a.argmin(),
                   a.view({-1, 11}).argmax(0),
                   torch::threshold_backward(a, b, 0),
                   1 / a.relu(),
                   1 / a.clamp_min(0),
                   1 / -a,
                   b.view({-1, 11}).t().softmax(0)};
  };
  for (const int64_t repeats : {1, 16})
    EXPECT_TRUE(is_fully_compiled(lockstep(function, special_values(repeats))));
}

TEST(Rules, ZeroBetaIgnoresNan) {
  const auto inputs = [](int) {
    return Tensors{torch::full({5, 7}, NAN), torch::randn({5, 6}), torch::randn({6, 7})};
  };
  EXPECT_TRUE(
      is_fully_compiled(lockstep([](X x) { return Tensors{torch::addmm(x[0], x[1], x[2], 0)}; }, inputs)));
}

TEST(Rules, LongSumsStayAccurate) {
  const auto sums =
      compile([](const Tensor& x) { return Tensors{x.sum(), x.view({-1, 16}).sum(0)[3], (x + 3000).var()}; });
  const Tensor x = torch::full({1 << 24}, 0.1);
  for (int call = 0; call < 2; ++call) sums(x);
  const Tensors results = sums(x);
  EXPECT_NEAR(results[0].item<double>() / (1 << 24), 0.1, 1e-7);
  EXPECT_NEAR(results[1].item<double>() / (1 << 20), 0.1, 1e-7);
  EXPECT_NEAR(results[2].item<double>(), 0, 1e-5);
  EXPECT_TRUE(is_fully_compiled(sums.stats()));
}

TEST(Rules, TensorsWithoutElementsOrDims) {
  lockstep(
      [](X x) {
        const Tensor total = x[1].sum();
        return Tensors{
            x[0].sum(0),      x[0].mean(0), x[0].t().mm(x[0]), x[0] + 1,      torch::cat({x[0], x[1]}),
            total.softmax(0), total.sum(0), total.argmax(),    total.amax(-1)};
      },
      normal({{0, 4}, {3, 4}}));
}

TEST(Rules, NarrowTypesRoundAndWrap) {
  const Stats stats = lockstep(
      [](X x) {
        const Tensor bytes = (x[0] * 100).to(torch::kInt).to(torch::kByte);
        return Tensors{x[0] - x[0].to(torch::kHalf).to(torch::kFloat),
                       x[0].to(torch::kBFloat16) * 0.1,
                       (bytes + bytes).to(torch::kFloat),
                       bytes > 127,
                       (x[0] > 0) + (x[0] < 1),
                       bytes.sum(),
                       -bytes.to(torch::kChar) * 3};
      },
      normal({{37}}));
  EXPECT_TRUE(is_fully_compiled(stats));
}

TEST(Rules, OtherTypesGoThroughLibTorch) {
  const Stats stats = lockstep(
      [](X x) { return Tensors{torch::complex(x[0], x[0] + 1).square(), (x[0] * 2).view(torch::kInt) + 1}; },
      normal({{37}}));
  EXPECT_EQ(stats.fallback_ops.at("aten::pow"), 1);
}

TEST(Rules, GathersScattersAndRunningSums) {
  for (const int64_t width : {1, 3, 37, 600}) {
    const Stats stats =
        lockstep(with_gradients([&](X x) {
                   const Tensor rows = torch::embedding(x[0], x[1]).cumsum(1).cumsum(2);
                   const Tensor picked =
                       rows.gather(2, (x[1] % width).unsqueeze(2)) + rows.index({x[1] % 4 - 4, 0}).flip(0);
                   return Tensors{x[0].index_add(0, x[1][0], picked[0])
                                      .index_copy(0, x[1][1].slice(0, 0, 1), x[0].slice(0, 0, 1))};
                 }),
                 [&](int) { return Tensors{torch::randn({11, width}), torch::randint(11, {4, 9})}; });
    EXPECT_TRUE(is_fully_compiled(stats)) << width;
  }
}

TEST(Rules, GroupedAndTransposedConvolutions) {
  for (const int64_t groups : {2, 24}) {
    const Stats stats =
        lockstep(with_gradients([&](X x) {
                   const Tensor y = torch::conv2d(x[0], x[1] * 0.1, {}, 2, 1, 1, groups);
                   return Tensors{torch::conv_transpose2d(y, x[1] * 0.1, {}, 2, 1, 1, groups)};
                 }),
                 normal({{5, 24, 9, 9}, {48, 24 / groups, 3, 3}}));
    EXPECT_TRUE(is_fully_compiled(stats)) << groups;
  }
}

TEST(Rules, AttentionAndLibraryFunctions) {
  const Stats stats = lockstep(
      with_gradients([](X x) {
        return Tensors{torch::scaled_dot_product_attention(x[0].sin(), x[1].atan2(x[2]), x[2], {}, 0, true)};
      }),
      normal({{2, 3, 37, 16}, {2, 3, 37, 16}, {2, 3, 37, 16}}));
  EXPECT_TRUE(is_fully_compiled(stats));
}

}  // namespace
}  // namespace braze::test
