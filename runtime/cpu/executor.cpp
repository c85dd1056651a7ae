#include "runtime/cpu/executor.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <utility>

namespace braze::runtime {
namespace {

constexpr size_t kCacheLine = 64;
constexpr int kSpinsBeforeYield = 2000;
// A thread takes its share in this many pieces, so that others can help when it falls behind.
constexpr int64_t kPiecesPerShare = 8;
constexpr int64_t kPiecesOfLoneStep = 128;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

class alignas(kCacheLine) Barrier {
 public:
  /// `round` counts the caller's waits, from 1.
  void wait(int64_t round, int team_size) {
    arrivals_.fetch_add(1, std::memory_order_acq_rel);
    for (int spins = 0; arrivals_.load(std::memory_order_acquire) < round * team_size;) {
      if (spins < kSpinsBeforeYield) {
        ++spins;
        relax();
      } else {
        std::this_thread::yield();
      }
    }
  }

 private:
  std::atomic<int64_t> arrivals_ = 0;
};

/// How many tasks of one thread's share are taken. Steps alternate between the two counters, so that the
/// owner can clear one while the other is in use.
struct alignas(kCacheLine) Share {
  std::array<std::atomic<int64_t>, 2> taken{};
};

bool is_skipped(const Step& step, void* const* operands) {
  return step.conditional && *static_cast<const int32_t*>(operands[0]) == 0;
}

void run_tasks(const Step& step, void* const* operands, const int64_t* symbols, int64_t begin, int64_t end,
               int thread) {
  if (step.band.empty()) return step.kernel(operands, begin, end, symbols);
  thread_local std::vector<void*> shifted;
  for (int64_t task = begin; task < end; ++task) {
    void* const* operand = operands;
    for (const BandKernel& member : step.band) {
      shifted.clear();
      for (auto shift = member.shifts.begin(); shift != member.shifts.end();) {
        auto* address = static_cast<std::byte*>(*operand++);
        int64_t inner_tasks = step.tasks;
        for (const int64_t count : step.band_loops) {
          inner_tasks /= count;
          address += task / inner_tasks % count * *shift++;
        }
        shifted.push_back(address + (thread * *shift++));
      }
      member.kernel(shifted.data(), 0, member.tasks, symbols);
    }
  }
}

/// A run of kernel steps, executed by a team.
class Region {
 public:
  Region(std::span<const Step> steps, void* const* operands, const int64_t* symbols, int max_threads,
         const std::function<void()>& after_step, int64_t tasks_done)
      : steps_(steps),
        tasks_done_(tasks_done),
        operands_(operands),
        symbols_(symbols),
        shares_(max_threads),
        after_step_(after_step) {}

  void run(int thread, int team_size) {
    void* const* operands = operands_;
    int64_t round = 0;
    size_t turn = 0;
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Step& step = steps_[i];
      if (team_size > 1 && i > 0 && (step.is_parallel() || steps_[i - 1].is_parallel())) {
        barrier_.wait(++round, team_size);
      }
      if (thread == 0 && i > 0 && after_step_) after_step_();
      if (team_size > 1 && step.is_parallel()) {
        shares_[thread].taken[turn ^ 1].store(0, std::memory_order_relaxed);
        for (int k = 0; k < team_size && !is_skipped(step, operands); ++k)
          drain(step, operands, thread, (thread + k) % team_size, team_size, turn);
        turn ^= 1;
      } else if (thread == 0 && !is_skipped(step, operands)) {
        run_tasks(step, operands, symbols_, first_task(step), step.tasks, thread);
      }
      operands += step.operands.size();
    }
  }

 private:
  int64_t first_task(const Step& step) const { return &step == steps_.data() ? tasks_done_ : 0; }

  void drain(const Step& step, void* const* operands, int thread, int owner, int team_size, size_t turn) {
    const auto start_of = [&](int share) {
      return first_task(step) + ((step.tasks - first_task(step)) * share / team_size);
    };
    const int64_t first = start_of(owner);
    const int64_t count = start_of(owner + 1) - first;
    const int64_t piece = std::max<int64_t>(1, count / kPiecesPerShare);
    std::atomic<int64_t>& taken = shares_[owner].taken[turn];
    while (taken.load(std::memory_order_relaxed) < count) {
      const int64_t begin = taken.fetch_add(piece, std::memory_order_relaxed);
      if (begin < count)
        run_tasks(step, operands, symbols_, first + begin, first + std::min(count, begin + piece), thread);
    }
  }

  Barrier barrier_;
  std::span<const Step> steps_;
  int64_t tasks_done_;  ///< Of the first step.
  void* const* operands_;
  const int64_t* symbols_;
  std::vector<Share> shares_;
  const std::function<void()>& after_step_;
};

void bind_operands(const Program& program, const Step& step, std::span<void* const> arguments,
                   std::byte* arena, std::vector<void*>& operands) {
  for (size_t i = 0; i < step.operands.size(); ++i) {
    const int32_t temporary = step.operands[i] - program.argument_count;
    std::byte* buffer = temporary < 0 ? static_cast<std::byte*>(arguments[step.operands[i]])
                                      : arena + program.temporary_offsets[temporary];
    operands.push_back(buffer + (step.starts.empty() ? 0 : step.starts[i]));
  }
}

void run_kernels(std::span<const Step> steps, void* const* operands, const int64_t* symbols, const Host& host,
                 const std::function<void()>& after_step, int64_t tasks_done = 0) {
  Region region(steps, operands, symbols, host.max_threads, after_step, tasks_done);
  if (host.max_threads > 1 && std::ranges::any_of(steps, &Step::is_parallel)) {
    host.run_team([&](int thread, int team_size) { region.run(thread, team_size); });
  } else {
    region.run(0, 1);
  }
}

}  // namespace

void execute(const Program& program, std::span<void* const> arguments, Arena& arena, const Host& host,
             Progress done) {
  const auto steps = std::span(program.steps).subspan(done.step);
  std::byte* memory = arena.reserve(program.arena_size(host.max_threads));
  std::vector<void*> operands;
  for (const Step& step : steps) bind_operands(program, step, arguments, memory, operands);
  void* const* next_operand = operands.data();
  for (auto step = steps.begin(); step != steps.end();) {
    auto end = std::ranges::find_if(step, steps.end(), &Step::is_call);
    if (end == step) {
      host.call(step->call, {next_operand, step->operands.size()});
      ++end;
    } else {
      run_kernels({step, end}, next_operand, program.symbols.data(), host, host.after_step,
                  step == steps.begin() ? done.task : 0);
    }
    if (host.after_step) host.after_step();
    for (; step != end; ++step) next_operand += step->operands.size();
  }
}

bool advance(const Program& program, std::span<void* const> arguments, std::byte* arena, Progress& progress,
             const std::atomic<bool>& stops) {
  const Step& step = program.steps[progress.step];
  thread_local std::vector<void*> operands;
  operands.clear();
  bind_operands(program, step, arguments, arena, operands);
  if (step.is_call() && *static_cast<const int32_t*>(operands.front()) != 0) return false;
  const int64_t tasks = step.is_call() || is_skipped(step, operands.data()) ? 0 : step.tasks;
  const int64_t piece = step.is_parallel() ? (tasks / kPiecesOfLoneStep) + 1 : tasks;
  while (progress.task < tasks) {
    if (stops.load(std::memory_order_relaxed)) return false;
    const int64_t end = std::min(tasks, progress.task + piece);
    run_tasks(step, operands.data(), program.symbols.data(), std::exchange(progress.task, end), end, 0);
  }
  progress = {progress.step + 1};
  return true;
}

void add_prepared_arguments(const Program& program, Arena& memory, std::vector<void*>& arguments) {
  std::byte* start = memory.reserve(program.prepared_bytes);
  for (const int64_t offset : program.prepared_offsets) arguments.push_back(start + offset);
}

void prepare(const Program& program, std::span<void* const> arguments, std::vector<bool> stale,
             const Host& host) {
  const int64_t first_prepared = program.argument_count - std::ssize(program.prepared_offsets);
  std::vector<Step> due;
  std::vector<void*> operands;
  for (const Step& step : program.preparation) {
    if (std::ranges::none_of(step.operands, [&](int32_t buffer) { return stale[buffer]; })) continue;
    due.push_back(step);
    bind_operands(program, step, arguments, nullptr, operands);
    for (const int32_t buffer : step.operands) {
      if (buffer >= first_prepared) stale[buffer] = true;
    }
  }
  run_kernels(due, operands.data(), nullptr, host, nullptr);
}

}  // namespace braze::runtime
