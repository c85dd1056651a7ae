#pragma once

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
};

/// Runs the steps in order. The kernels between two calls share one parallel region.
void execute(const Program& program, std::span<void* const> arguments, Arena& arena, const Host& host);

}  // namespace braze::runtime
