#include "frontend/capture/account.h"

#include <random>
#include <utility>

#include <gtest/gtest.h>

namespace braze::internal {
namespace {

constexpr int64_t kOps = 200;
constexpr double kEagerSeconds = 0.01;
constexpr double kCompileSeconds = 0.5;

/// A function of one record for each call, on a clock of its own.
class Function {
 public:
  explicit Function(bool is_exact = false) : is_exact_(is_exact) {}

  /// Returns whether a program ran.
  bool call(size_t shapes, size_t record_number) {
    eager_seconds += kEagerSeconds;
    const std::optional<size_t> hash = account_.has_doubts() ? std::optional(shapes) : std::nullopt;
    if (hash && !account_.admits(shapes, is_exact_)) {
      seconds += kEagerSeconds;
      return false;
    }
    const auto [entry, is_new] = records_.try_emplace(record_number);
    Record& record = entry->second;
    record.runs_in_a_row =
        std::exchange(last_record_, record_number) == record_number ? record.runs_in_a_row + 1 : 1;
    if (!is_new && !record.is_compiled && account_.affords_compile(record.runs_in_a_row, is_exact_)) {
      record.is_compiled = true;
      seconds += kCompileSeconds;
      account_.note_compile(kCompileSeconds, kOps);
    }
    const Effort effort = record.is_compiled ? Effort{.program_seconds = kEagerSeconds / 2}
                                             : Effort{0, 1.3 * kEagerSeconds, kOps, is_new};
    seconds += effort.program_seconds + effort.libtorch_seconds;
    account_.note_programs(effort.program_seconds);
    account_.note_call(hash, effort, is_exact_);
    return record.is_compiled;
  }

  bool call(size_t shapes) { return call(shapes, shapes); }
  double speedup() const { return eager_seconds / seconds; }

  double seconds = 0;
  double eager_seconds = 0;

 private:
  struct Record {
    int64_t runs_in_a_row = 0;
    bool is_compiled = false;
  };

  bool is_exact_;
  Account account_;
  std::unordered_map<size_t, Record> records_;
  size_t last_record_ = 0;
};

class AccountTest : public testing::TestWithParam<int> {
 protected:
  size_t one_of(size_t count) { return 1 + (numbers_() % count); }

 private:
  std::mt19937 numbers_{static_cast<uint32_t>(GetParam())};
};

TEST_P(AccountTest, ShapesThatSeldomRepeatCostLittle) {
  Function function;
  for (int call = 0; call < 3000; ++call) function.call(one_of(400));
  EXPECT_GT(function.speedup(), 0.95);
}

TEST_P(AccountTest, RecordsThatSeldomRepeatCostLittle) {
  Function function;
  for (int call = 0; call < 3000; ++call) function.call(1, one_of(400));
  EXPECT_GT(function.speedup(), 0.9);
}

TEST_P(AccountTest, AFewDozenShapesAreAllCompiledInTheEnd) {
  Function function;
  for (int call = 0; call < 20000; ++call) function.call(one_of(30));
  EXPECT_GT(function.speedup(), 1.3);
  for (size_t shapes = 1; shapes <= 30; ++shapes) EXPECT_TRUE(function.call(shapes)) << shapes;
}

TEST_P(AccountTest, RareShapesDoNotEatWhatCommonOnesSave) {
  Function function;
  for (int call = 0; call < 20000; ++call) function.call(one_of(one_of(10) <= 7 ? 2 : 1000));
  EXPECT_GT(function.speedup(), 1.1);
}

TEST_P(AccountTest, SteadyShapesAreCompiledByTheFourthCallWhateverCameBefore) {
  Function function;
  for (int round = 0; round < 100; ++round) {
    for (size_t call = one_of(300); call > 0; --call) function.call(one_of(150));
    const size_t shapes = one_of(300);
    for (int call = 0; call < 3; ++call) function.call(shapes);
    EXPECT_TRUE(function.call(shapes)) << round;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, AccountTest, testing::Range(0, 5));

TEST(Account, AnExactOneCompilesWhatComesAThirdTime) {
  Function function(/*is_exact=*/true);
  for (int round = 0; round < 2; ++round) {
    for (size_t shapes = 1; shapes <= 50; ++shapes) function.call(shapes);
  }
  for (size_t shapes = 1; shapes <= 50; ++shapes) EXPECT_TRUE(function.call(shapes)) << shapes;
}

}  // namespace
}  // namespace braze::internal
