#pragma once

#include <mutex>
#include <ostream>
#include <span>
#include <string>
#include <vector>

namespace braze::internal {

/// The times of one program's steps, over all of its runs.
class Profile {
 public:
  explicit Profile(std::vector<std::string> descriptions);

  void add_run(std::span<const double> step_seconds);
  /// Steps with one description share a line. The slowest come first.
  void print(std::ostream& out) const;

 private:
  std::vector<std::string> descriptions_;
  mutable std::mutex mutex_;
  std::vector<double> best_seconds_;
  int64_t runs_ = 0;
};

}  // namespace braze::internal
