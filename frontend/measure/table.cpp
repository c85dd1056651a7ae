#include "frontend/measure/table.h"

namespace braze::internal {

std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += (alignment[column] == 'l' ? row[column] + padding : padding + row[column]) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string format_number(const char* format, double value) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), format, value);
  return text.data();
}

std::string format_seconds(double seconds) {
  constexpr std::pair<double, const char*> kUnits[] = {{1, " s"}, {1e-3, " ms"}};
  const auto* found = std::ranges::find_if(kUnits, [&](const auto& unit) { return seconds >= unit.first; });
  const auto [scale, unit] = found != std::end(kUnits) ? *found : std::pair(1e-6, " us");
  const double amount = seconds / scale;
  if (amount >= 100) return format_number("%.0f", amount) + unit;
  return format_number(amount >= 10 ? "%.1f" : "%.2f", amount) + unit;
}

}  // namespace braze::internal
