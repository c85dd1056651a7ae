#pragma once

#include <chrono>
#include <vector>

namespace braze::runtime {

/// Times the steps of one run, if Host::after_step calls lap().
struct Stopwatch {
  using Clock = std::chrono::steady_clock;

  void lap() {
    const Clock::time_point now = Clock::now();
    seconds.push_back(std::chrono::duration<double>(now - last).count());
    last = now;
  }

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start).count(); }

  Clock::time_point start = Clock::now();
  Clock::time_point last = start;
  std::vector<double> seconds;
};

}  // namespace braze::runtime
