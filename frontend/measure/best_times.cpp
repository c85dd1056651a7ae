#include "frontend/profile.h"

#include <iomanip>

namespace braze::internal {

Profile::Profile(std::vector<std::string> descriptions)
    : descriptions_(std::move(descriptions)), best_seconds_(descriptions_.size(), HUGE_VAL) {}

void Profile::add_run(std::span<const double> step_seconds) {
  const std::scoped_lock lock(mutex_);
  ++runs_;
  for (size_t i = 0; i < best_seconds_.size(); ++i)
    best_seconds_[i] = std::min(best_seconds_[i], step_seconds[i]);
}

void Profile::print(std::ostream& out) const {
  const std::scoped_lock lock(mutex_);
  if (runs_ == 0) return;
  struct Line {
    double milliseconds = 0;
    int64_t steps = 0;
  };
  std::map<std::string_view, Line> by_description;
  double total = 0;
  for (size_t i = 0; i < descriptions_.size(); ++i) {
    Line& line = by_description[descriptions_[i]];
    line.milliseconds += 1e3 * best_seconds_[i];
    ++line.steps;
    total += 1e3 * best_seconds_[i];
  }
  std::vector<std::pair<std::string_view, Line>> lines(by_description.begin(), by_description.end());
  std::ranges::sort(lines, std::greater(), [](const auto& entry) { return entry.second.milliseconds; });
  out << std::setprecision(3) << "  Its steps take " << total << " ms, each at its best of " << runs_
      << " runs:\n";
  for (const auto& [description, line] : lines)
    out << std::setw(11) << line.milliseconds << " ms" << std::setw(5) << line.steps << " x " << description
        << '\n';
  out << std::setprecision(2);
}

}  // namespace braze::internal
