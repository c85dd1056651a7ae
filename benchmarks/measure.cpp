#include "benchmarks/measure.h"

#include <braze/braze.h>

#include "benchmarks/fma_peak.h"
#include "benchmarks/timing.h"

namespace braze::benchmarks {
namespace {

constexpr int kWarmUpSteps = 4;
constexpr int kCheckedSteps = 6;
constexpr double kTurnMilliseconds = 150;
constexpr int kPeakTries = 5;

/// Runs steps for one turn, and returns the median time of one in milliseconds. Each gets a new batch, so
/// that no model overfits into denormals.
double time_turn(const Step& step, const Workload& workload) {
  std::vector<double> times;
  double total = 0;
  while (times.size() < 3 || total < kTurnMilliseconds) {
    const Batch batch = workload.batch();
    total += times.emplace_back(milliseconds_of([&] { step(batch); }));
  }
  return median(times);
}

void time_rounds(const Workload& workload, const Step& eager, const Step& compiled, int rounds,
                 Measurement& result) {
  std::vector<double> eager_ms;
  std::vector<double> compiled_ms;
  std::vector<double> speedups;

  for (int round = 0; round < rounds; ++round) {
    eager_ms.push_back(time_turn(eager, workload));
    compiled_ms.push_back(time_turn(compiled, workload));
    // Noise can only lower the peak, which would flatter the share of it, so the best try counts.
    for (int i = 0; i < kPeakTries; ++i)
      result.peak_gflops = std::max(result.peak_gflops, measure_fma_peak());
    speedups.push_back(eager_ms.back() / compiled_ms.back());
  }
  result.eager_ms = median(eager_ms);
  result.compiled_ms = median(compiled_ms);
  result.speedup = median(speedups);
  result.lowest_speedup = std::ranges::min(speedups);
  result.highest_speedup = std::ranges::max(speedups);
  result.gflops = 1e3 * workload.gflop / result.compiled_ms;
  result.share_of_peak = result.peak_gflops > 0 ? result.gflops / result.peak_gflops : 0;
}

}  // namespace

Measurement measure(const Workload& workload, const Settings& settings) {
  keep_freed_memory();
  Trainer baseline(workload, 0);
  Trainer subject(workload, 0);
  const auto whole_step = compile([&](const Batch& batch) { return subject.step(batch); });
  const auto model = compile(subject.model);
  const auto stats = [&] { return settings.model_alone ? model.stats() : whole_step.stats(); };
  const Step eager = [&](const Batch& batch) { return baseline.step(batch); };
  const Step compiled = [&](const Batch& batch) {
    return settings.model_alone ? subject.step_with(batch, model) : whole_step(batch);
  };
  for (int i = 0; i < kWarmUpSteps; ++i) {
    const Batch batch = workload.batch();
    eager(batch);
    compiled(batch);
  }

  const int64_t eager_calls = stats().calls - stats().compiled_calls;
  std::vector<Batch> batches(kCheckedSteps);
  std::ranges::generate(batches, workload.batch);
  Measurement result{.errors = measure_errors(workload, subject, compiled, batches)};
  for (const Error& error : result.errors) {
    TORCH_CHECK(error.is_acceptable(), workload.name, ": the compiled ", error.kind, " are off by ",
                error.compiled, " from float64, and eager's by ", error.eager);
  }
  time_rounds(workload, eager, compiled, settings.rounds, result);
  result.stats = stats();
  TORCH_CHECK(result.stats.calls - result.stats.compiled_calls == eager_calls, workload.name,
              ": some steps ran no compiled code. ",
              settings.model_alone ? model.explain() : whole_step.explain());
  return result;
}

}  // namespace braze::benchmarks
