#include "tests/support/lockstep.h"

namespace braze::test {
namespace {

/// The largest error, in units in the last place, over a million floats spread evenly through all bit
/// patterns.
double worst_error(Tensor (*function)(const Tensor&)) {
  const Tensor x = torch::arange(-(int64_t{1} << 31), int64_t{1} << 31, 4093, torch::kLong)
                       .to(torch::kInt)
                       .view(torch::kFloat);
  const auto compiled = compile(function);
  compiled(x);
  const Tensor got = compiled(x);
  EXPECT_TRUE(is_fully_compiled(compiled.stats()));

  const Tensor exact = function(x.to(torch::kDouble));
  const Tensor rounded = exact.to(torch::kFloat);
  EXPECT_TRUE(got.isnan().equal(rounded.isnan()));
  EXPECT_TRUE(got.isinf().equal(rounded.isinf()));
  EXPECT_TRUE((got.signbit().eq(rounded.signbit()) | got.isnan()).all().item<bool>());
  const Tensor unit = rounded.abs().nextafter(torch::tensor(HUGE_VALF)) - rounded.abs();
  return ((got - exact).abs() / unit).masked_select(rounded.isfinite()).max().item<double>();
}

TEST(Math, Exp) { EXPECT_LE(worst_error(torch::exp), 3); }
TEST(Math, Log) { EXPECT_LE(worst_error(torch::log), 3); }
TEST(Math, Log1p) { EXPECT_LE(worst_error(torch::log1p), 3); }
TEST(Math, Tanh) { EXPECT_LE(worst_error(torch::tanh), 3); }
TEST(Math, Erf) { EXPECT_LE(worst_error(torch::erf), 3); }

// The gradient is made from the result, so there the last place is all of it.
TEST(Math, TanhReachesOneWhereTheRoundedValueDoes) {
  const Tensor x = torch::arange(8.0, 10.0, 1.0 / 16);
  const auto compiled = compile([](const Tensor& input) { return input.tanh(); });
  compiled(x);
  EXPECT_TRUE(compiled(x).equal(x.to(torch::kDouble).tanh().to(torch::kFloat)));
  EXPECT_TRUE(is_fully_compiled(compiled.stats()));
}

}  // namespace
}  // namespace braze::test
