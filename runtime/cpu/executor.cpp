#include "runtime/cpu/executor.h"

#include <algorithm>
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

/// How many steps of a region a thread has left behind. Once all have left a step, its tasks are done.
struct alignas(kCacheLine) Milestone {
  std::atomic<int64_t> steps = 0;

  /// Returns how many there are by then.
  int64_t await(int64_t wanted) const {
    for (int spins = 0;; spins += spins < kSpinsBeforeYield ? 1 : 0) {
      if (const int64_t reached = steps.load(std::memory_order_acquire); reached >= wanted) return reached;
      spins < kSpinsBeforeYield ? relax() : std::this_thread::yield();
    }
  }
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

/// A run of kernel steps, executed by a team. A thread waits only for the steps that its next one needs.
class Region {
 public:
  Region(std::span<const Step> steps, void* const* operands, const int64_t* symbols, int max_threads,
         const std::function<void()>& after_step, int64_t tasks_done)
      : steps_(steps),
        tasks_done_(tasks_done),
        operands_(operands),
        symbols_(symbols),
        milestones_(max_threads),
        taken_(max_threads * counters_per_share()),
        after_step_(after_step) {}

  void run(int thread, int team_size) {
    void* const* operands = operands_;
    int64_t finished = 0;  // By all threads, as far as this one knows.
    for (int64_t i = 0; i < std::ssize(steps_); ++i) {
      const Step& step = steps_[i];
      const bool is_shared = team_size > 1 && step.is_parallel();
      const int64_t needed = after_step_ ? i : i - step.free_steps;
      if ((is_shared || thread == 0) && finished < needed) finished = await_all(needed, team_size);
      if (is_shared) {
        for (int k = 0; k < team_size && !is_skipped(step, operands); ++k)
          drain(step, operands, thread, (thread + k) % team_size, team_size);
      } else if (thread == 0 && !is_skipped(step, operands)) {
        run_tasks(step, operands, symbols_, first_task(step), step.tasks, thread);
      }
      if (thread == 0 && after_step_ && i + 1 < std::ssize(steps_)) report_step(i, team_size);
      milestones_[thread].steps.store(i + 1, std::memory_order_release);
      operands += step.operands.size();
    }
  }

 private:
  int64_t first_task(const Step& step) const { return &step == steps_.data() ? tasks_done_ : 0; }

  size_t counters_per_share() const { return steps_.size() + (kCacheLine / sizeof(int64_t)); }

  int64_t await_all(int64_t wanted, int team_size) const {
    int64_t fewest = INT64_MAX;
    for (int thread = 0; thread < team_size; ++thread)
      fewest = std::min(fewest, milestones_[thread].await(wanted));
    return fewest;
  }

  /// The others wait for this, so that no work of the next step counts for this one.
  void report_step(int64_t step, int team_size) const {
    for (int thread = 1; thread < team_size; ++thread) milestones_[thread].await(step + 1);
    after_step_();
  }

  void drain(const Step& step, void* const* operands, int thread, int owner, int team_size) {
    const auto start_of = [&](int share) {
      return first_task(step) + ((step.tasks - first_task(step)) * share / team_size);
    };
    const int64_t first = start_of(owner);
    const int64_t count = start_of(owner + 1) - first;
    const int64_t piece = std::max<int64_t>(1, count / kPiecesPerShare);
    std::atomic<int64_t>& taken = taken_[(owner * counters_per_share()) + (&step - steps_.data())];
    while (taken.load(std::memory_order_relaxed) < count) {
      const int64_t begin = taken.fetch_add(piece, std::memory_order_relaxed);
      if (begin < count)
        run_tasks(step, operands, symbols_, first + begin, first + std::min(count, begin + piece), thread);
    }
  }

  std::span<const Step> steps_;
  int64_t tasks_done_;  ///< Of the first step.
  void* const* operands_;
  const int64_t* symbols_;
  std::vector<Milestone> milestones_;
  /// For each thread and step, the tasks of its share that are taken.
  std::vector<std::atomic<int64_t>> taken_;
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
