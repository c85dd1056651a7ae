#include "frontend/execution/best_times.h"

#include <iomanip>

namespace braze::internal {

BestTimes::BestTimes(std::shared_ptr<const Steps> steps)
    : steps_(std::move(steps)), best_seconds_(steps_->size(), HUGE_VAL) {}

void BestTimes::add_run(std::span<const double> step_seconds) {
  const std::scoped_lock lock(mutex_);
  ++runs_;
  for (size_t i = 0; i < best_seconds_.size(); ++i)
    best_seconds_[i] = std::min(best_seconds_[i], step_seconds[i]);
}

void BestTimes::print(std::ostream& out) const {
  const std::scoped_lock lock(mutex_);
  if (runs_ == 0) return;
  struct Line {
    double milliseconds = 0;
    int64_t steps = 0;
  };
  std::map<std::string, Line> by_description;
  double total = 0;
  for (size_t i = 0; i < steps_->size(); ++i) {
    Line& line = by_description[(*steps_)[i].text()];
    line.milliseconds += 1e3 * best_seconds_[i];
    ++line.steps;
    total += 1e3 * best_seconds_[i];
  }
  std::vector<std::pair<std::string, Line>> lines(by_description.begin(), by_description.end());
  std::ranges::sort(lines, std::greater(), [](const auto& entry) { return entry.second.milliseconds; });
  out << std::setprecision(3) << "  Its steps take " << total << " ms, each at its best of " << runs_
      << " runs:\n";
  for (const auto& [description, line] : lines)
    out << std::setw(11) << line.milliseconds << " ms" << std::setw(5) << line.steps << " x " << description
        << '\n';
  out << std::setprecision(2);
}

}  // namespace braze::internal
