// Prints how many gigabytes a second LibTorch's threads can read from memory: the floor of decoding.
#include <iostream>
#include <thread>

#include <ATen/Parallel.h>
#include <ATen/ops/randint.h>

#include "benchmarks/timing.h"

namespace {

constexpr int64_t kWords = int64_t{1} << 26;
constexpr int64_t kWordsInLine = 8;
constexpr int64_t kWordsAhead = 512;
constexpr int kRounds = 9;

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace braze::benchmarks;
  // A virtual machine's host may keep equal pages only once.
  const at::Tensor memory = at::randint(INT32_MAX, {kWords + kWordsAhead}, c10::kLong);
  const auto* words = memory.const_data_ptr<int64_t>();
  std::atomic<int64_t> total = 0;
  const auto read = [&](int64_t begin, int64_t end) {
    int64_t sum = 0;
    for (int64_t word = begin; word < end; word += kWordsInLine) {
      __builtin_prefetch(words + word + kWordsAhead);
      sum += words[word];
    }
    total += sum;
  };
  const int64_t threads = at::get_num_threads();
  std::vector<double> times(kRounds);
  for (double& time : times) {
    time = milliseconds_of([&] {
      std::vector<std::jthread> team;
      team.reserve(threads);
      for (int64_t i = 0; i < threads; ++i)
        team.emplace_back(read, kWords * i / threads, kWords * (i + 1) / threads);
    });
  }
  std::cout << 1e-6 * kWords * sizeof(int64_t) / median(times) << '\n';
}
