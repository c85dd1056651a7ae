#include "runtime/cpu/executor.h"

#include <numeric>
#include <thread>

#include <gmock/gmock.h>

namespace braze::runtime {
namespace {

constexpr int64_t kSize = 1000;

/// Reads what other threads wrote in the step before, and would show a task that ran twice.
void add_reversed(void* const* operands, int64_t begin, int64_t end, const int64_t* /*symbols*/) {
  for (int64_t i = begin; i < end; ++i)
    static_cast<uint64_t*>(operands[1])[i] += static_cast<uint64_t*>(operands[0])[kSize - 1 - i];
}

Host host_with(int max_threads, int team_size) {
  return {.max_threads = max_threads, .run_team = [=](const std::function<void(int, int)>& work) {
            std::vector<std::jthread> team;
            team.reserve(team_size);
            for (int thread = 0; thread < team_size; ++thread) team.emplace_back(work, thread, team_size);
          }};
}

std::vector<uint64_t> run_chain(const Host& host) {
  Program program{.argument_count = 1, .temporary_offsets = {64}, .arena_bytes = 64 + (kSize * 8)};
  for (int32_t i = 0; i < 40; ++i) {
    program.steps.push_back(
        {.kernel = add_reversed, .tasks = kSize, .parallel = (i % 7) - 1, .operands = {i % 2, 1 - (i % 2)}});
  }
  std::vector<uint64_t> data(kSize);
  std::iota(data.begin(), data.end(), 0);
  Arena arena;
  execute(program, std::vector<void*>{data.data()}, arena, host);
  return data;
}

TEST(Executor, AnyTeamGivesTheSerialResult) {
  const std::vector<uint64_t> serial = run_chain(host_with(1, 1));
  EXPECT_GT(serial.back(), kSize);
  EXPECT_EQ(run_chain(host_with(2, 2)), serial);
  EXPECT_EQ(run_chain(host_with(9, 9)), serial);
  EXPECT_EQ(run_chain(host_with(9, 4)), serial);
}

using Counter = std::atomic<int64_t>;

void count_once_set(void* const* operands, int64_t begin, int64_t end, const int64_t* /*symbols*/) {
  while (begin == 0 && *static_cast<Counter*>(operands[0]) == 0) std::this_thread::yield();
  *static_cast<Counter*>(operands[1]) += end - begin;
}

void add_counter(void* const* operands, int64_t begin, int64_t end, const int64_t* /*symbols*/) {
  *static_cast<Counter*>(operands[1]) += (end - begin) * *static_cast<Counter*>(operands[0]);
}

TEST(Executor, AStepWaitsOnlyForThoseThatItNeeds) {
  // The first step cannot end before the second has begun. The third needs the first.
  const Program program{
      .argument_count = 4,
      .steps = {{.kernel = count_once_set, .tasks = 6, .parallel = 1, .operands = {1, 2}},
                {.kernel = add_counter, .tasks = 5, .parallel = 1, .operands = {0, 1}, .free_steps = 1},
                {.kernel = add_counter, .tasks = 7, .parallel = 1, .operands = {2, 3}, .free_steps = 1}}};
  std::array<Counter, 4> counters = {1, 0, 0, 0};
  std::vector<void*> arguments;
  arguments.reserve(counters.size());
  for (Counter& counter : counters) arguments.push_back(&counter);
  Arena arena;
  execute(program, arguments, arena, host_with(3, 3));
  EXPECT_THAT(std::vector<int64_t>(counters.begin(), counters.end()), testing::ElementsAre(1, 5, 6, 42));
}

void copy_one(void* const* operands, int64_t, int64_t, const int64_t*) {
  *static_cast<uint64_t*>(operands[1]) = *static_cast<uint64_t*>(operands[0]);
  std::this_thread::yield();
}

TEST(Executor, ABandShiftsItsOperandsAndGivesEachThreadItsOwnTemporaries) {
  // Transposes 20 by 50 numbers, each by way of a temporary.
  const Step band{.tasks = kSize,
                  .parallel = 1,
                  .operands = {0, 2, 2, 1},
                  .band_loops = {20, 50},
                  .band = {{copy_one, 1, {400, 8, 0, 0, 0, 64}}, {copy_one, 1, {0, 0, 64, 8, 160, 0}}}};
  const Program program{
      .argument_count = 2, .temporary_offsets = {0}, .bytes_per_thread = 64, .steps = {band}};
  std::vector<uint64_t> from(kSize);
  std::iota(from.begin(), from.end(), 0);
  std::vector<uint64_t> to(kSize);
  Arena arena;
  execute(program, std::vector<void*>{from.data(), to.data()}, arena, host_with(5, 5));
  for (int64_t i = 0; i < kSize; ++i) ASSERT_EQ(to[(i % 50 * 20) + (i / 50)], i);
}

TEST(Executor, PreparationRunsOnlyWhatDependsOnAStaleArgument) {
  const auto step = [](int32_t from, int32_t to) {
    return Step{.kernel = add_reversed, .tasks = kSize, .operands = {from, to}};
  };
  const Program program{.argument_count = 5,
                        .prepared_offsets = {0, 8 * kSize, 16 * kSize},
                        .prepared_bytes = 24 * kSize,
                        .preparation = {step(0, 2), step(1, 3), step(2, 4)}};
  std::vector<uint64_t> ones(kSize, 1);
  std::vector<void*> arguments = {ones.data(), ones.data()};
  Arena memory;
  add_prepared_arguments(program, memory, arguments);
  prepare(program, arguments, {true, false, false, false, false}, host_with(1, 1));
  const auto first_of = [&](size_t buffer) { return *static_cast<uint64_t*>(arguments[buffer]); };
  EXPECT_THAT((std::array{first_of(2), first_of(3), first_of(4)}), testing::ElementsAre(1, 0, 1));
}

TEST(Executor, AFailingCallStopsTheProgram) {
  const Step kernel{.kernel = add_reversed, .tasks = kSize, .parallel = 1, .operands = {0, 1}};
  const Program program{.argument_count = 2, .steps = {kernel, {.call = 7, .operands = {1}}, kernel}};
  std::vector<uint64_t> ones(kSize, 1);
  std::vector<uint64_t> sums(kSize);
  Host host = host_with(2, 2);
  host.call = [&](int64_t call, std::span<void* const> operands) {
    EXPECT_EQ(call, 7);
    EXPECT_THAT(operands, testing::ElementsAre(sums.data()));
    throw std::runtime_error("failed");
  };
  Arena arena;
  EXPECT_THROW(execute(program, std::vector<void*>{ones.data(), sums.data()}, arena, host),
               std::runtime_error);
  EXPECT_EQ(sums, ones);
}

}  // namespace
}  // namespace braze::runtime
