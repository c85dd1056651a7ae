#pragma once

#include <atomic>
#include <functional>
#include <span>

#include "runtime/arena.h"
#include "runtime/program.h"

namespace braze::runtime {

/// What the runtime borrows from the process that it runs in.
struct Host {
  int max_threads = 1;
  /// Runs `work(thread, team_size)` on at most `max_threads` threads at once, and waits for them.
  std::function<void(const std::function<void(int, int)>& work)> run_team;
  /// Performs a call step. An exception stops the program.
  std::function<void(int64_t call, std::span<void* const> operands)> call;
  /// If set, the calling thread calls this at the end of each step.
  std::function<void()> after_step;
};

/// The first task of a program that has not run.
struct Progress {
  size_t step = 0;
  int64_t task = 0;
};

/// Runs the steps in order. The kernels between two calls share one parallel region.
void execute(const Program& program, std::span<void* const> arguments, Arena& arena, const Host& host,
             Progress done = {});

/// Runs the rest of one step on this thread alone, and passes over a call whose first operand holds an int32
/// of zero, as a check's does if all is well. Returns false at any other call, or if `stops` is set between
/// two tasks.
bool advance(const Program& program, std::span<void* const> arguments, std::byte* arena, Progress& progress,
             const std::atomic<bool>& stops);

/// Appends the addresses of the prepared buffers, which lie in `memory`, to the caller's arguments.
void add_prepared_arguments(const Program& program, Arena& memory, std::vector<void*>& arguments);

/// Runs the steps of the preparation that depend on an argument which is `stale`.
void prepare(const Program& program, std::span<void* const> arguments, std::vector<bool> stale,
             const Host& host);

}  // namespace braze::runtime
