#include "benchmarks/fma_peak.h"

#include <thread>

#include <ATen/Parallel.h>

#include "benchmarks/timing.h"

namespace braze::benchmarks {
namespace {

constexpr int64_t kRounds = 4000000;
// Twelve independent sums keep two to four multiply-add units busy.
constexpr int kSums = 12;

// Assembly, since a compiler may spill the sums or fold the loop. Each returns the lanes of one register.
#ifdef __x86_64__
#define BRAZE_FMA_LOOP(reg)                                                                            \
  int64_t rounds = kRounds;                                                                            \
  asm volatile("vzeroall\n1:\n.irp sum,0,1,2,3,4,5,6,7,8,9,10,11\nvfmadd231ps %%" reg "14, %%" reg     \
               "15, %%" reg "\\sum\n.endr\ndec %0\njnz 1b\nvzeroupper"                                 \
               : "+r"(rounds)                                                                          \
               :                                                                                       \
               : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                 "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

int run_multiply_adds() {
  if (__builtin_cpu_supports("avx512f")) {
    BRAZE_FMA_LOOP("zmm");
    return 16;
  }
  if (!__builtin_cpu_supports("fma")) return 0;
  BRAZE_FMA_LOOP("ymm");
  return 8;
}
#else
int run_multiply_adds() { return 0; }
#endif

}  // namespace

double measure_fma_peak() {
  const int threads = at::get_num_threads();
  std::atomic<int> ready = 0;
  std::vector<double> rates(threads);
  std::vector<std::jthread> team;
  team.reserve(rates.size());
  for (double& rate : rates) {
    team.emplace_back([&] {
      // Threads may share a core, so they have to run at the same time.
      for (++ready; ready < threads;) std::this_thread::yield();
      int lanes = 0;
      const double milliseconds = milliseconds_of([&] { lanes = run_multiply_adds(); });
      rate = 2e-6 * kRounds * kSums * lanes / milliseconds;
    });
  }
  team.clear();
  return std::reduce(rates.begin(), rates.end());
}

}  // namespace braze::benchmarks
