#include "runtime/cuda/executor.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "runtime/cuda/race.h"

namespace braze::runtime::cuda {
namespace {

constexpr int kMaxGraphFailures = 3;
// A capture costs about as much as this many launches.
constexpr int64_t kLaunchesOfCapture = 4;
constexpr int64_t kFreeCaptures = 4;
constexpr int kMaxRestlessUpdates = 16;

}  // namespace

Executor::Executor(const Program& program, Catalog& catalog, int64_t runs_without_graph)
    : device_(catalog.device()),
      launches_graph_(program.launches_graph),
      runs_without_graph_(runs_without_graph),
      workspace_offset_(program.arena_bytes) {
  const auto lock = device_.lock();
  const auto make_ready = [&](const Step& step) {
    ReadyStep ready{step.kind, step.runs_beside, step.operands, {}, catalog.plan_for(step)};
    if (ready.has_workspace()) ready.operands.emplace_back();
    ready.addresses.resize(ready.operands.size());
    return ready;
  };
  for (const Step& step : program.preparation) preparation_.push_back(make_ready(step));
  std::map<size_t, std::string> refusals;
  for (size_t number = 0; number < program.steps.size(); ++number) {
    try {
      steps_.push_back(make_ready(program.steps[number]));
    } catch (const std::runtime_error& error) {
      if (!program.steps[number].calls_library()) throw;
      refusals[number] = error.what();
    }
  }
  if (!refusals.empty()) throw Refused(std::move(refusals));
  for (size_t step = 0; step < steps_.size(); ++step) {
    for (size_t operand = 0; operand < steps_[step].operands.size(); ++operand) {
      const int64_t argument = steps_[step].operands[operand].argument;
      if (argument >= std::ssize(users_)) users_.resize(argument + 1);
      if (argument >= 0) users_[argument].emplace_back(step, operand);
    }
  }
  place_workspaces();
}

void Executor::place_workspaces() {
  arena_bytes_ = workspace_offset_;
  for (const bool runs_beside : {false, true}) {
    size_t bytes = 0;
    for (ReadyStep& step : steps_) {
      if (!step.has_workspace() || step.runs_beside != runs_beside) continue;
      step.operands.back().offset = static_cast<int64_t>(arena_bytes_);
      for (size_t way = 0; way < step.plan->ways.size(); ++way) {
        if (step.way.value_or(way) == way)
          bytes = std::max(bytes, step.plan->ways[way].front().workspace_bytes);
      }
    }
    arena_bytes_ += (bytes + kRegionAlignment - 1) / kRegionAlignment * kRegionAlignment;
  }
  placed_at_.clear();
}

bool Executor::ReadyStep::conflicts_with(const ReadyStep& other) const {
  return std::ranges::any_of(operands, [&](const Operand& a) {
    return std::ranges::any_of(other.operands, [&](const Operand& b) {
      return a.argument == b.argument && (a.is_written || b.is_written) && a.offset < b.offset + b.bytes &&
             b.offset < a.offset + a.bytes;
    });
  });
}

void Executor::ReadyStep::place(const Run& run) {
  std::ranges::transform(operands, addresses.begin(), [&](const Operand& operand) {
    return (operand.argument < 0 ? run.arena : run.arguments[operand.argument]) + operand.offset;
  });
}

void Executor::ReadyStep::enqueue(CUstream stream, size_t number) const {
  for (const Action& action : plan->ways[number]) action.enqueue(addresses, stream);
}

void Executor::place(const Run& run) {
  if (placed_at_.empty() || placed_at_.back() != run.arena) {
    for (ReadyStep& step : steps_) step.place(run);
    has_moved_ = true;
  } else {
    for (size_t argument = 0; argument < users_.size(); ++argument) {
      if (placed_at_[argument] == run.arguments[argument]) continue;
      for (const auto [step, operand] : users_[argument])
        steps_[step].addresses[operand] = run.arguments[argument] + steps_[step].operands[operand].offset;
      has_moved_ = true;
    }
  }
  placed_at_.assign(run.arguments.begin(), run.arguments.end());
  placed_at_.push_back(run.arena);
}

std::vector<int64_t> Executor::tune(const Run& run, int64_t seconds) {
  place(run);
  try_libraries(run);
  const auto lock = device_.lock();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  std::vector<int64_t> ways;
  for (ReadyStep& step : steps_) {
    // Kernels are safe on any values, so neither the host's work nor a check is needed.
    const bool is_timed = step.kind == Step::Kind::Kernels || step.has_workspace();
    const auto rivals = std::ranges::count_if(step.plan->ways, [](const std::vector<Action>& way) {
      return way.empty() || !way.front().stands_by;
    });
    if (is_timed && std::cmp_less(step.way.value_or(0), rivals) &&
        std::chrono::steady_clock::now() < deadline)
      step.way = race(rivals, run.stream, [&](size_t way) { step.enqueue(run.stream, way); });
    ways.push_back(static_cast<int64_t>(step.way.value_or(0)));
  }
  place_workspaces();
  return ways;
}

bool Executor::choose(std::span<const int64_t> ways) {
  const auto exists = [](int64_t way, const ReadyStep& step) {
    return way >= 0 && way < std::ssize(step.plan->ways);
  };
  if (!std::ranges::equal(ways, steps_, exists)) return false;
  for (size_t number = 0; number < ways.size(); ++number) steps_[number].way = ways[number];
  place_workspaces();
  return true;
}

void Executor::prepare(const Run& run) {
  const auto lock = device_.lock();
  for (ReadyStep& step : preparation_) {
    step.place(run);
    step.enqueue(run.stream, 0);
  }
}

/// A library may refuse an algorithm that it has listed. In its first call it may also load code and
/// allocate, which a capture forbids. What these calls write holds no value yet.
void Executor::try_libraries(const Run& run) {
  if (has_tried_libraries_) return;
  const auto lock = device_.lock();
  for (size_t number = 0; number < steps_.size(); ++number) {
    ReadyStep& step = steps_[number];
    std::optional<size_t>& known = step.way ? step.way : step.plan->first_working;
    const size_t count = step.plan->ways.size();
    for (size_t way = 0; !known; ++way) {
      try {
        step.enqueue(run.stream, way);
        known = way;
      } catch (const std::runtime_error& error) {
        if (way + 1 == count) throw Refused({{number, error.what()}});
      }
    }
    step.way = known;
  }
  has_tried_libraries_ = true;
}

void Executor::launch(const ReadyStep& step, const Run& run) {
  if (step.kind >= Step::Kind::Attention) return run.call(step.actions().front().host_call, step.addresses);
  const auto lock = device_.lock();
  step.enqueue(run.stream, step.way.value_or(0));
}

void Executor::run(const Run& run) {
  place(run);
  try_libraries(run);
  if (!launches_graph_ || runs_without_graph_-- > 0 || run.after_step) {
    for (const ReadyStep& step : steps_) {
      launch(step, run);
      if (run.after_step) run.after_step();
    }
    return;
  }
  if (segments_.empty()) cut_into_segments(run.capture != nullptr);
  // The graphs come before any launch, so that a failure changes no tensor.
  while (!std::ranges::all_of(segments_, [&](Segment& segment) { return update_graph(segment, run); }))
    cut_into_segments(/*captures_attention=*/false);
  has_moved_ = false;
  for (const Segment& segment : segments_) {
    if (segment.graph.is_ready()) {
      segment.graph.launch(run.stream);
    } else {
      for (const ReadyStep& step : segment.steps) launch(step, run);
    }
    if (segment.call != nullptr) launch(*segment.call, run);
  }
}

void Executor::cut_into_segments(bool captures_attention) {
  replaced_ = std::exchange(segments_, {});
  captures_attention_ =
      captures_attention && std::ranges::count(steps_, Step::Kind::Attention, &ReadyStep::kind) > 0;
  auto first = steps_.cbegin();
  for (auto step = first; step != steps_.cend(); ++step) {
    if (step->kind < (captures_attention_ ? Step::Kind::Call : Step::Kind::Attention)) continue;
    segments_.push_back({{first, step}, &*step});
    first = step + 1;
  }
  segments_.push_back({{first, steps_.cend()}});
  std::ranges::for_each(segments_, fill_graph);
}

/// A step waits for the last one of the other branch that it conflicts with.
void Executor::fill_graph(Segment& segment) {
  struct Placed {
    const ReadyStep* step;
    size_t last_entry;
  };
  std::array<std::vector<Placed>, 2> not_awaited;
  for (const ReadyStep& step : segment.steps) {
    if (step.actions().empty()) continue;
    std::vector<Placed>& others = not_awaited.at(step.runs_beside ? 0 : 1);
    auto end = others.end();
    while (end != others.begin() && !step.conflicts_with(*std::prev(end)->step)) --end;
    std::optional<size_t> waits_for;
    if (end != others.begin()) waits_for = std::prev(end)->last_entry;
    others.erase(others.begin(), end);
    for (const Action& action : step.actions())
      segment.graph.add({&action, step.addresses, step.runs_beside, std::exchange(waits_for, std::nullopt)});
    not_awaited.at(step.runs_beside ? 1 : 0).push_back({&step, segment.graph.size() - 1});
  }
}

bool Executor::update_graph(Segment& segment, const Run& run) {
  Graph& graph = segment.graph;
  if (graph.size() == 0 || segment.failures == kMaxGraphFailures || (graph.is_ready() && !has_moved_))
    return true;
  try {
    const auto lock = device_.lock();
    const int64_t captures = graph.update([&](const Graph::Entry& entry) {
      return entry.action->host_call >= 0
                 ? run.capture(entry.action->host_call, entry.operands, device_.own_stream())
                 : capture_on(device_.own_stream(), *entry.action, entry.operands);
    });
    const bool is_restless = std::cmp_greater((captures - kFreeCaptures) * kLaunchesOfCapture, graph.size());
    segment.restless_updates = is_restless ? segment.restless_updates + 1 : 0;
    segment.failures = 0;
    if (segment.restless_updates < kMaxRestlessUpdates) return true;
    graph.drop();
    segment.failures = kMaxGraphFailures;
  } catch (const std::exception& error) {
    if (captures_attention_) return false;
    if (!run.do_without_graph) throw;
    ++segment.failures;
    run.do_without_graph(error);
  }
  return true;
}

}  // namespace braze::runtime::cuda
