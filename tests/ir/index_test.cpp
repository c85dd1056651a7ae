#include "ir/index.h"

#include <random>

#include <gmock/gmock.h>

namespace braze::ir {
namespace {

Size evaluate(const Linear& form, const Shape& position) {
  Size value = form.offset;
  for (int64_t dim = 0; dim < std::ssize(position); ++dim) value += form.step(dim) * position[dim];
  return value;
}

Size evaluate(const Index& index, const Shape& position) {
  Size value = evaluate(index.linear, position);
  for (const Quotient& q : index.quotients)
    value += q.scale * floor_div(evaluate(q.numerator, position), q.divisor);
  return value;
}

TEST(Index, SubstitutionAndRangesAgreeWithEvaluation) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  const auto small = [&] { return static_cast<int64_t>(random() % 9) - 4; };
  const auto linear = [&] { return Index(Linear{small(), {small(), small()}}); };
  for (int trial = 0; trial < 200; ++trial) {
    const Index index = linear() + floor_div(linear(), 3) * small() + modulo(linear(), 2);
    const IndexMap map = {linear(), linear()};
    const Index composed = substitute(index, map).value_or(Index());
    for (int64_t i = 0; i < 12; ++i) {
      const Shape position = {i / 4, i % 4};
      const Size value = evaluate(composed, position);
      EXPECT_EQ(value, evaluate(index, {evaluate(map[0], position), evaluate(map[1], position)}));
      EXPECT_TRUE(composed.range(Shape{3, 4}).contains({value, value}));
    }
  }
}

TEST(Index, DivisionRoundsDown) {
  EXPECT_EQ(floor_div(-1, 2), -1);
  EXPECT_EQ(evaluate(modulo(Index::dim(0) - 5, 3), {1}), 2);
}

TEST(Index, QuotientsDoNotNest) {
  const Index half = floor_div(Index::dim(0), 2);
  EXPECT_FALSE(substitute(half, {half}).has_value());
}

TEST(Index, CoalescesDimsThatAllFormsWalkTogether) {
  const std::vector<Linear> forms = {{0, {12, 4, 1}}, {0, {0, 0, 1}}};
  EXPECT_THAT(coalesce({2, 3, 4}, Dims{0, 0, 0}, forms), testing::ElementsAre(1, 6, 4));
  EXPECT_THAT(coalesce({2, 3, 4}, Dims{0, 1, 1}, forms), testing::ElementsAre(2, 3, 4));
}

}  // namespace
}  // namespace braze::ir
