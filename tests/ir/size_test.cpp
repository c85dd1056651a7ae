#include "ir/size.h"

#include <random>

#include <gmock/gmock.h>

#include "codegen/formulas.h"
#include "runtime/sizes.h"

namespace braze::ir {
namespace {

using Kind = Size::Kind;
using Symbols = std::array<int64_t, 3>;

/// A size, and the same arithmetic on plain numbers.
struct Built {
  Size size;
  std::function<int64_t(const Symbols&)> value;
};

class RandomSizes : public testing::Test {
 protected:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  Symbols symbols() { return {2 + below(3), 2 + below(9), 2 + below(40)}; }

  Built leaf() {
    const int64_t number = below(3);
    if (below(2) == 0)
      return {Size::symbol(number), [number](const Symbols& given) { return given.at(number); }};
    const int64_t constant = 1 + below(8);
    return {constant, [constant](const Symbols&) { return constant; }};
  }

  Built build(int depth) {
    if (depth == 0) return leaf();
    const auto kind = static_cast<Kind>(static_cast<int64_t>(Kind::Sum) + below(5));
    const Built a = build(depth - 1);
    const Built b = kind == Kind::Quotient ? leaf() : build(static_cast<int>(below(depth)));
    const int64_t sign = kind == Kind::Sum && below(2) == 0 ? -1 : 1;
    return {Size::from_parts({kind, a.size, sign * b.size}), [=](const Symbols& given) {
              return runtime::apply(kind, a.value(given), sign * b.value(given));
            }};
  }

 private:
  std::mt19937 random_{0};  // NOLINT(bugprone-random-generator-seed)
};

TEST_F(RandomSizes, KeepTheirValuesInNormalFormAndAsFormulas) {
  for (int trial = 0; trial < 2000; ++trial) {
    const Built built = build(4);
    codegen::FormulaWriter writer;
    const int64_t place = writer.place_of(built.size);
    const Size restored = codegen::sizes_of(writer.formulas()).at(place);
    for (int call = 0; call < 8; ++call) {
      const Symbols given = symbols();
      ASSERT_EQ(built.size.at(given), built.value(given)) << built.size.text();
      ASSERT_EQ(runtime::evaluate(writer.formulas(), given).at(place), built.value(given));
      ASSERT_EQ(restored.at(given), built.value(given));
    }
  }
}

TEST_F(RandomSizes, AreProvedNotNegativeOnlyIfTheyAre) {
  int proved = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const Size difference = build(2).size - build(2).size;
    if (!is_never_negative(difference)) continue;
    ++proved;
    for (int call = 0; call < 50; ++call) ASSERT_GE(difference.at(symbols()), 0) << difference.text();
  }
  EXPECT_GT(proved, 300);
}

TEST(Size, EqualPolynomialsAreOneSize) {
  const Size a = Size::symbol(0);
  const Size b = Size::symbol(1);
  EXPECT_EQ((a + b) * (a - b), (a * a) - (b * b));
  EXPECT_EQ(((a * b * 6) + (b * 6)) / (a + 1), b * 6);
  EXPECT_EQ(ceil_div(ceil_div(a, 2), 2), ceil_div(a, 4));
  EXPECT_EQ(((a * b * 384) - 1).text(), "384*s0*s1 - 1");
}

TEST(Size, TilesAreProvedToCoverTheirSize) {
  const Size side = ceil_div(Size::symbol(0), 2);
  EXPECT_TRUE(is_surely_at_most(side, round_up(side, 4)));
  EXPECT_TRUE(is_surely_below(round_up(side, 4), side + 4));
  EXPECT_FALSE(is_surely_below(side, round_up(side, 4)));
}

TEST(Size, AComparisonIsAssumedUnlessItIsProved) {
  const std::vector<int64_t> hints = {10};
  Assumptions assumptions;
  const SizeScope scope(hints, &assumptions);
  EXPECT_TRUE(Size::symbol(0) > 1);
  EXPECT_THAT(assumptions, testing::IsEmpty());
  EXPECT_TRUE(Size::symbol(0) < 12);
  EXPECT_TRUE(hold(assumptions, std::array<int64_t, 1>{11}));
  EXPECT_FALSE(hold(assumptions, std::array<int64_t, 1>{12}));

  const SizeScope may_assume_nothing(hints);
  EXPECT_THROW(Size::symbol(0).pinned(), std::logic_error);
}

}  // namespace
}  // namespace braze::ir
