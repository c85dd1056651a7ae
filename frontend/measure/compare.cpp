#include <nlohmann/json.hpp>

#include "frontend/export/sandbox.h"
#include "frontend/measure/measure.h"
#include "frontend/measure/table.h"
#include "frontend/measure/warm_up.h"
#include "frontend/support/settings.h"

namespace braze {
namespace internal {
namespace {

// Long enough that the clock and a cold cache hardly count.
constexpr double kTurnSeconds = 0.1;
constexpr int64_t kMaxTurnCalls = 2000;

Comparison::Spread spread_of(std::vector<double> values) {
  std::ranges::sort(values);
  return {(values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2, values.front(), values.back()};
}

/// From the state that every contender starts in, as float64.
std::vector<at::Tensor> fresh_results(const Contender& contender, Sandbox& sandbox) {
  sandbox.rewind();
  std::vector<at::Tensor> results;
  for (const auto& [name, tensor] : contender.call()) {
    const at::Tensor dense = tensor.detach().to_dense();
    results.push_back((dense.is_complex() ? at::view_as_real(dense.resolve_conj()) : dense)
                          .to(c10::kDouble, false, /*copy=*/true));
  }
  return results;
}

double largest(const at::Tensor& values) { return values.numel() == 0 ? 0 : values.max().item<double>(); }

/// NaN and infinity are no difference where both have them, and an infinite one elsewhere.
double largest_difference(const std::vector<at::Tensor>& a, const std::vector<at::Tensor>& b) {
  if (!std::ranges::equal(a, b, {}, &at::Tensor::sizes, &at::Tensor::sizes)) return HUGE_VAL;
  double result = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const at::Tensor same = a[i].eq(b[i]) | (a[i].isnan() & b[i].isnan());
    result =
        std::max(result, largest((a[i] - b[i]).abs().nan_to_num(HUGE_VAL, HUGE_VAL).masked_fill(same, 0)));
  }
  return result;
}

}  // namespace

Comparison compare_subject(const Subject& subject, const CompareOptions& options) {
  TORCH_CHECK_VALUE(options.rounds > 0 && !options.modes.empty(),
                    "braze: a comparison needs at least one round and one mode.");
  Sandbox sandbox(subject);
  std::vector<Contender> contenders = {subject.contender(std::nullopt)};
  const std::vector<at::Tensor> expected = fresh_results(contenders.front(), sandbox);
  std::vector<double> warm_up_seconds = {0};
  Comparison comparison;
  for (const at::Tensor& result : expected)
    comparison.largest_result = std::max(comparison.largest_result, largest(result.abs().nan_to_num(0, 0)));
  for (const Mode mode : options.modes) {
    const ColdCompiles cold;
    contenders.push_back(subject.contender(mode));
    sandbox.rewind();
    warm_up_seconds.push_back(seconds_for(contenders.back(), kWarmUpCalls, sandbox));
    comparison.rows.push_back({.mode = mode});
  }

  std::vector<int64_t> turn_calls;
  turn_calls.reserve(contenders.size());
  for (const Contender& contender : contenders)
    turn_calls.push_back(std::clamp<int64_t>(
        std::llround(kTurnSeconds / (seconds_for(contender, 2, sandbox) / 2)), 1, kMaxTurnCalls));
  std::vector<std::vector<double>> seconds(contenders.size());
  for (int round = 0; round < options.rounds; ++round) {
    for (size_t turn = 0; turn < contenders.size(); ++turn) {
      const size_t next = (turn + round) % contenders.size();
      sandbox.rewind();
      seconds[next].push_back(seconds_for(contenders[next], turn_calls[next], sandbox) /
                              static_cast<double>(turn_calls[next]));
    }
  }

  comparison.eager_seconds = spread_of(seconds.front());
  for (size_t number = 1; number < contenders.size(); ++number) {
    Comparison::Row& row = comparison.rows[number - 1];
    std::vector<double> ratios;
    std::ranges::transform(seconds.front(), seconds[number], std::back_inserter(ratios), std::divides());
    row.seconds = spread_of(seconds[number]);
    row.speedup = spread_of(ratios);
    row.largest_difference = largest_difference(expected, fresh_results(contenders[number], sandbox));
    row.stats = contenders[number].stats();
    row.compile_seconds = row.stats.compile_seconds;
    const double eager = comparison.eager_seconds.median;
    const double gain = eager - (eager / row.speedup.median);
    const double debt = std::max(0., warm_up_seconds[number] - (kWarmUpCalls * eager));
    if (gain > 0 && row.stats.compiled_calls > 0)
      row.break_even_calls = kWarmUpCalls + std::llround(std::ceil(debt / gain));
  }
  return comparison;
}

Comparison compare_callee(const Callee& callee, const CompareOptions& options) {
  return compare_subject(subject_of(callee), options);
}

}  // namespace internal

using internal::format_number;
using internal::format_seconds;

std::string Comparison::text() const {
  const auto range = [](const Spread& spread) {
    return format_seconds(spread.lowest) + " to " + format_seconds(spread.highest);
  };
  std::vector<std::vector<std::string>> table = {
      {"mode", "call", "range", "speedup", "range", "difference", "compile", "pays after"},
      {"eager", format_seconds(eager_seconds.median), range(eager_seconds)}};
  std::string notes =
      "The differences are absolute; the largest result is " + format_number("%.3g", largest_result) + ".\n";
  for (const Row& row : rows) {
    const std::string mode = internal::kModeNames.at(static_cast<size_t>(row.mode));
    table.push_back(
        {mode, format_seconds(row.seconds.median), range(row.seconds),
         format_number("%.2fx", row.speedup.median),
         format_number("%.2f", row.speedup.lowest) + format_number(" to %.2f", row.speedup.highest),
         format_number("%.2g", row.largest_difference), format_seconds(row.compile_seconds),
         row.break_even_calls ? c10::str(*row.break_even_calls, " calls") : "never"});
    if (row.stats.compiled_calls == 0) notes += "No compiled code ran in " + mode + ".\n";
  }
  if (!rows.empty()) {
    for (const auto& [op, places] : rows.front().stats.fallback_ops)
      notes += "LibTorch computes " + op + ".\n";
  }
  return internal::format_table(table, "lrrrrrrr") + notes;
}

std::string Comparison::json() const {
  using Json = nlohmann::ordered_json;
  const auto spread = [](const Spread& s) {
    return Json{{"median", s.median}, {"lowest", s.lowest}, {"highest", s.highest}};
  };
  Json modes = Json::object();
  for (const Row& row : rows) {
    modes[internal::kModeNames.at(static_cast<size_t>(row.mode))] = {
        {"seconds", spread(row.seconds)},
        {"speedup", spread(row.speedup)},
        {"largest_difference", row.largest_difference},
        {"compile_seconds", row.compile_seconds},
        {"break_even_calls", row.break_even_calls ? Json(*row.break_even_calls) : Json()},
        {"compiled_calls", row.stats.compiled_calls},
        {"fallback_ops", row.stats.fallback_ops}};
  }
  return Json{{"eager_seconds", spread(eager_seconds)}, {"largest_result", largest_result}, {"modes", modes}}
      .dump(2);
}

}  // namespace braze
