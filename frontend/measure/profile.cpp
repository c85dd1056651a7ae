#include <nlohmann/json.hpp>

#include "frontend/execution/step_timer.h"
#include "frontend/export/output_file.h"
#include "frontend/export/sandbox.h"
#include "frontend/measure/measure.h"
#include "frontend/measure/table.h"
#include "frontend/measure/warm_up.h"

namespace braze {
namespace {

using Json = nlohmann::ordered_json;
using Clock = runtime::Stopwatch::Clock;

std::string dump(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

Json event(const std::string& name, const char* category, double start, double seconds) {
  return {{"name", name},         {"cat", category}, {"ph", "X"}, {"ts", 1e6 * start},
          {"dur", 1e6 * seconds}, {"pid", 0},        {"tid", 0}};
}

}  // namespace

Profile internal::profile_callee(const Callee& callee, const ProfileOptions& options) {
  return profile_subject(subject_of(callee), options);
}

Profile internal::profile_subject(const Subject& subject, const ProfileOptions& options) {
  TORCH_CHECK_VALUE(options.calls > 0, "braze: a profile needs at least one call.");
  const Sandbox sandbox(subject);
  const Contender contender = subject.contender(options.mode);
  contender.repeat(kWarmUpCalls);
  sandbox.wait();
  const Timeline timeline;
  std::vector<Clock::time_point> ends = {Clock::now()};
  for (int call = 0; call < options.calls; ++call) {
    contender.repeat(1);
    sandbox.wait();
    ends.push_back(Clock::now());
  }

  Json events = Json::array();
  for (size_t call = 1; call < ends.size(); ++call)
    events.push_back(event("call", "host", seconds_between(ends.front(), ends[call - 1]),
                           seconds_between(ends[call - 1], ends[call])));
  Profile profile{.seconds = seconds_between(ends.front(), ends.back()) / options.calls};
  const std::array totals = {&profile.forward_seconds, &profile.backward_seconds, &profile.optimizer_seconds};
  std::map<std::pair<std::string, codegen::Part>, Profile::Kernel> kernels;
  for (const auto& [steps, times] : timeline.runs) {
    double start = seconds_between(ends.front(), times.start);
    for (size_t number = 0; number < steps->size(); ++number) {
      const codegen::StepSummary& step = (*steps)[number];
      const char* part = codegen::kPartNames.at(static_cast<size_t>(step.part));
      const double seconds = times.seconds[number];
      Profile::Kernel& kernel =
          kernels.try_emplace({step.text(), step.part}, step.name, step.ops, part).first->second;
      kernel.seconds += seconds;
      kernel.calls += 1;
      kernel.flops += step.flops;
      kernel.bytes += step.bytes;
      *totals.at(static_cast<size_t>(step.part)) += seconds / options.calls;
      events.push_back(event(step.text(), part, std::exchange(start, start + seconds), seconds));
      if (step.tasks > 0) events.back()["args"] = {{"tasks", step.tasks}, {"free_steps", step.free_steps}};
    }
  }
  for (auto& [key, kernel] : kernels) {
    for (double* total : {&kernel.seconds, &kernel.calls, &kernel.flops, &kernel.bytes})
      *total /= options.calls;
    profile.kernels.push_back(std::move(kernel));
  }
  std::ranges::sort(profile.kernels, std::greater(), &Profile::Kernel::seconds);
  profile.host_seconds =
      profile.seconds - profile.forward_seconds - profile.backward_seconds - profile.optimizer_seconds;
  profile.trace = dump({{"traceEvents", std::move(events)}, {"displayTimeUnit", "ms"}}, -1);
  return profile;
}

std::string Profile::text() const {
  using internal::format_number;
  using internal::format_seconds;
  const auto share = [&](double part) { return format_number("%.1f%%", 100 * part / seconds); };
  std::vector<std::vector<std::string>> rows = {
      {"time", "share", "calls", "GFLOP/s", "GB/s", "part", "kernel", "ops"}};
  for (const Kernel& kernel : kernels) {
    const auto rate = [&](double amount) {
      return amount > 0 ? format_number("%.1f", amount / kernel.seconds / 1e9) : "";
    };
    rows.push_back({format_seconds(kernel.seconds), share(kernel.seconds),
                    format_number("%.4g", kernel.calls), rate(kernel.flops), rate(kernel.bytes), kernel.part,
                    kernel.name, c10::Join(", ", kernel.ops)});
  }
  std::vector<std::vector<std::string>> totals;
  for (const auto& [part, time] : {std::pair("forward", forward_seconds),
                                   {"backward", backward_seconds},
                                   {"optimizer", optimizer_seconds},
                                   {"host", host_seconds},
                                   {"call", seconds}}) {
    totals.push_back({part, format_seconds(time), share(time)});
  }
  constexpr const char* kNone = "No compiled code ran.\n";
  return (kernels.empty() ? kNone : internal::format_table(rows, "rrrrrlll")) + '\n' +
         internal::format_table(totals, "lrr");
}

std::string Profile::json() const {
  Json list = Json::array();
  for (const Kernel& kernel : kernels) {
    list.push_back({{"name", kernel.name},
                    {"ops", kernel.ops},
                    {"part", kernel.part},
                    {"seconds", kernel.seconds},
                    {"calls", kernel.calls},
                    {"flops", kernel.flops},
                    {"bytes", kernel.bytes}});
  }
  return dump({{"seconds", seconds},
               {"forward_seconds", forward_seconds},
               {"backward_seconds", backward_seconds},
               {"optimizer_seconds", optimizer_seconds},
               {"host_seconds", host_seconds},
               {"kernels", list}},
              2);
}

void Profile::save_trace(const std::filesystem::path& path) const {
  internal::OutputFile file(path);
  file.write(trace);
  file.commit();
}

}  // namespace braze
