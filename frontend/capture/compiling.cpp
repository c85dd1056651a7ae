// The part of Records that finds a program for a record, or has one compiled.
#include "frontend/capture/compiling.h"

#include <c10/util/ScopeExit.h>

#include "frontend/capture/difference.h"
#include "frontend/capture/matmuls.h"
#include "frontend/capture/records.h"
#include "frontend/capture/steadiness.h"
#include "frontend/execution/cpu/cpu_executable.h"
#include "frontend/execution/gpu/driver.h"
#include "frontend/support/heap.h"
#include "frontend/support/interpreter.h"
#include "frontend/support/threads.h"
#include "runtime/resources.h"
#include "runtime/stopwatch.h"

namespace braze::internal {
namespace {

constexpr size_t kMaxGraphs = 256;
constexpr size_t kMaxGraphsOfPattern = 6;
constexpr size_t kRememberedSymbols = 16;
constexpr size_t kComparedGraphs = 12;
/// Tiles, tasks and algorithms suit calls up to this many times as heavy as the one they were chosen for.
constexpr int64_t kFarHeavier = 16;
/// A high guess at the share of a symbolic program's time that one for its exact shapes saves.
constexpr double kGainOfExactShapes = 0.1;
constexpr int64_t kRepeatsOfHotShapes = 8;

/// Whether a program that stores the slots of `stored` can serve when those of `needed` are live.
bool serves(const Liveness& stored, const Liveness& needed) {
  return std::ranges::equal(stored, needed,
                            [](bool is_stored, bool is_needed) { return is_stored || !is_needed; });
}

std::string describe_symbols(const Pattern& pattern, const Order& order) {
  std::string text;
  for (size_t number = 0; number < order.symbol_count; ++number)
    text += c10::str(number > 0 ? "; s" : "s", number, " is ", pattern.symbol_names[number], ", tuned for ",
                     order.hints[number]);
  return text;
}

constexpr size_t kMaxForecasts = 4;

/// It takes no share, which could turn out to be the last.
bool is_same(const std::weak_ptr<Pattern>& a, const std::shared_ptr<Pattern>& b) {
  return !a.owner_before(b) && !b.owner_before(a);
}

}  // namespace

void Order::build(const CompileRequest& request) {
  const runtime::Stopwatch stopwatch;
  try {
    executable = end->op.device.is_cuda() ? compile_for_gpu(request) : compile_for_cpu(request);
  } catch (const std::exception& error) {
    failure = c10::str("compiling failed: ", error.what());
  }
  seconds = stopwatch.elapsed();
  release_heap_after_compile(request.is_in_background);
}

Records::~Records() {
  if (orders_.empty()) return;
  const InterpreterUnlocked unlocked;
  for (const std::shared_ptr<Order>& order : orders_) order->job->cancel();
}

void Records::wait() {
  const InterpreterUnlocked unlocked;
  for (const std::shared_ptr<Order>& order : with_ledger([&](Ledger&) { return orders_; }))
    order->job->finish();
  collect_orders();
}

void Records::collect_orders() {
  while (has_orders_.load(std::memory_order_acquire)) {
    // Another thread must find either the order or its graph.
    const auto no_fork = delay_forks();
    const std::scoped_lock one_at_a_time(collect_mutex_);
    const std::vector<std::shared_ptr<Order>> orders = with_ledger([&](Ledger&) { return orders_; });
    const auto done = std::ranges::find_if(orders, [](const auto& order) { return order->job->is_done(); });
    if (done == orders.end()) return;
    const auto forget = c10::make_scope_exit([&] {
      const std::scoped_lock lock(mutex_);
      std::erase(orders_, *done);
      has_orders_ = !orders_.empty();
    });
    install(**done);
  }
}

const CompiledGraph* Records::find_graph(Node& end, const Liveness& liveness, ir::Ints symbols,
                                         int64_t weight) {
  CompiledGraph* best = nullptr;
  const auto misfit = [&](const CompiledGraph& graph) {
    return std::pair(graph.liveness != liveness, std::abs(std::log(static_cast<double>(graph.weight + 1) /
                                                                   static_cast<double>(weight + 1))));
  };
  for (CompiledGraph& graph : end.graphs) {
    if (serves(graph.liveness, liveness) && graph.executable->fits(symbols) &&
        (best == nullptr || misfit(graph) <= misfit(*best)))
      best = &graph;
  }
  return best != nullptr ? &tree_.use(*best) : nullptr;
}

std::shared_ptr<Executable> Records::find_exact(Node& end, const Liveness& liveness) {
  const std::scoped_lock lock(mutex_);
  const CompiledGraph* graph = find_graph(end, liveness);
  return graph != nullptr ? graph->executable : nullptr;
}

bool Records::affords_compile(const Node& end) {
  const std::scoped_lock lock(mutex_);
  if (end.is_left_to_libtorch) return false;
  if (end.is_symbolic && end.graphs.size() >= kMaxGraphsOfPattern) {
    ledger_.notes.insert(c10::str("A run of ops has reached its limit of ", kMaxGraphsOfPattern,
                                  " symbolic graphs, so LibTorch runs the calls that fit none of them. Keep "
                                  "the same results from call to call, and pad the smallest inputs."));
    return false;
  }
  const bool affords = account_.affords_compile(end.runs_in_a_row, is_exact());
  if (!affords) ++ledger_.declined_compiles;
  return affords;
}

CompileRequest Records::request_for(const Order& order, std::span<const SlotMemory> memory) {
  const ir::SizeScope scope(order.hints);
  const bool is_step = is_decoding_step(order.record);
  if (is_step) decodes_ = true;
  // A step would gain less from what little is left to prepare than from a head start.
  std::vector<bool> steady = is_step ? std::vector<bool>(memory.size())
                                     : order.end->first_inputs->find_steady(order.record, memory, decodes_);
  return {.record = order.record,
          .memory = order.roles,
          .steady = std::move(steady),
          .mode = mode_,
          .settings = settings_,
          .arenas = arenas_,
          .threads = libtorch_host().max_threads,
          .hints = order.hints,
          .may_tune = false,
          .is_decoding_step = is_step};
}

Forecast Records::forecast(const Node& first, std::span<const Fit> fits) {
  if (!has_forecasts_) return {};
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(forecasts_, [&](const Forecast& forecast) {
    if (forecast.first_op != nullptr) return forecast.first_op == &first.op;
    return std::ranges::any_of(fits, [&](const Fit& fit) { return is_same(forecast.pattern, fit.pattern); });
  });
  return found != forecasts_.end() ? *found : Forecast();
}

void Records::note_times(const Choice& choice, double host_seconds, double program_seconds) {
  const bool pays = choice.executable->gains_by_head_start(host_seconds, program_seconds);
  if (!pays && !has_forecasts_) return;
  const Forecast latest{choice.end, choice.pattern, choice.executable, choice.symbols.size(),
                        choice.pattern ? nullptr : choice.end->path().front()};
  const std::scoped_lock lock(mutex_);
  std::erase_if(forecasts_, [&](const Forecast& old) {
    return old.first_op == latest.first_op && is_same(old.pattern, choice.pattern);
  });
  if (pays) forecasts_.insert(forecasts_.begin(), latest);
  if (forecasts_.size() > kMaxForecasts) forecasts_.pop_back();
  has_forecasts_ = !forecasts_.empty();
}

bool Records::should_wait() const {
  return is_exact() || variety_.is_small() || variety_.has_settled() ||
         (account_.is_wary() && variety_.repeats_in_a_row() > 0);
}

Records::Choice Records::choose_program(const Ending& ending) {
  collect_orders();
  Liveness liveness(ending.memory.size());
  for (size_t slot = 0; slot < liveness.size(); ++slot) liveness[slot] = ending.memory[slot].is_live;
  std::shared_ptr<Node> exact = ending.end->is_symbolic ? nullptr : ending.end;
  if (auto known = exact ? find_exact(*exact, liveness) : nullptr) return {known, exact};
  if (ending.fits.empty()) return choose_exact(ending, exact, liveness, /*is_optional=*/false);

  const Fit& newest = ending.fits.front();
  const size_t depth = ending.end->depth;
  const auto [is_needed, is_hot, is_stuck] = with_ledger([&](Ledger&) {
    newest.pattern->is_needed = newest.pattern->is_needed || !exact;
    const Node& end = *newest.node_at(depth);
    return std::tuple(std::ranges::any_of(ending.fits, [](const Fit& fit) { return fit.pattern->is_needed; }),
                      dynamic_ != true && variety_.repeats_in_a_row() >= kRepeatsOfHotShapes &&
                          kGainOfExactShapes * variety_.seconds_in_a_row() >= ledger_.compile_seconds &&
                          !is_exact(),
                      variety_.repeats_in_a_row() > 0 &&
                          (end.is_left_to_libtorch || end.graphs.size() >= kMaxGraphsOfPattern));
  });
  // Two shapes, as with a short last batch, get code of their own, and so does a call that is to be replayed.
  const bool needs_exact = !is_needed || ending.is_observed || is_stuck;
  if ((needs_exact || is_hot) && !exact) exact = make_exact(newest, depth);
  if ((needs_exact || is_hot) && exact) {
    Choice choice = choose_exact(ending, exact, liveness, /*is_optional=*/!needs_exact);
    if (choice.executable || !is_needed || ending.is_observed) return choice;
  }
  return choose_symbolic(ending, liveness);
}

Records::Choice Records::choose_exact(const Ending& ending, const std::shared_ptr<Node>& end,
                                      const Liveness& liveness, bool is_optional) {
  if (auto known = find_exact(*end, liveness)) return {known, end};
  if (note_run(end, ending.memory)) return {.is_awaited = generalize(end) && !ending.is_observed};
  const auto [varies, waits] = with_ledger([&](Ledger&) {
    return std::pair(
        variety_.has_sizes_from_values() || (variety_.has_many_kinds() && !families_.patterns().empty()),
        should_wait());
  });
  const Order order{.end = end, .liveness = liveness, .record = end->path()};
  // Tuning, and a GPU's compile, need the call's own tensors.
  if ((varies || is_optional) && !ending.is_observed && end->op.device.is_cpu() &&
      mode_ != Mode::MaxAutotune) {
    const bool is_awaited = place(order, ending.memory, waits && !is_optional);
    return {find_exact(*end, liveness), end, {}, is_awaited};
  }
  const auto no_fork = delay_forks();
  const std::scoped_lock one_at_a_time(compile_mutex_);
  if (auto known = find_exact(*end, liveness)) return {known, end};
  if (!affords_compile(*end)) return {};
  Order now = order;
  CompileRequest request = request_for(now, ending.memory);
  request.memory = ending.memory;
  request.numbers = ending.numbers;
  request.may_tune = true;
  now.build(request);
  install(now);
  return {find_exact(*end, liveness), end};
}

Records::Choice Records::find_symbolic(const Ending& ending, const Liveness& liveness, bool& is_far_heavier) {
  const std::scoped_lock lock(mutex_);
  for (const Fit& fit : ending.fits) {
    const std::shared_ptr<Node> end = fit.node_at(ending.end->depth);
    const int64_t weight = fit.weight_at(end->depth);
    if (const CompiledGraph* graph = find_graph(*end, liveness, fit.symbols, weight)) {
      families_.use(*fit.pattern);
      is_far_heavier = weight > kFarHeavier * graph->weight && end->graphs.size() < kMaxGraphsOfPattern / 2;
      return {graph->executable, end, fit.symbols, /*is_awaited=*/false, fit.pattern};
    }
  }
  return {};
}

Records::Choice Records::choose_symbolic(const Ending& ending, const Liveness& liveness) {
  bool is_far_heavier = false;
  Choice known = find_symbolic(ending, liveness, is_far_heavier);
  if (known.executable && !is_far_heavier) return known;

  const Fit& fit = ending.fits.front();
  Pattern& pattern = *fit.pattern;
  const std::shared_ptr<Node> end = fit.node_at(ending.end->depth);
  if (note_run(end, ending.memory)) return known;
  Order order{.end = end,
              .liveness = liveness,
              .record = pattern.record_to_compile(end->depth),
              .hints = fit.symbols,
              .symbol_count = fit.symbols.size(),
              .weight = fit.weight_at(end->depth),
              .pattern = fit.pattern};
  const double seconds = [&] {
    const ir::SizeScope scope(fit.symbols);
    return known.executable ? 0 : least_seconds(order.record, libtorch_host().max_threads);
  }();
  bool waits = false;
  with_ledger([&](Ledger&) {
    families_.use(pattern);
    const bool is_familiar = std::ranges::count(end->recent_symbols, hash_of(fit.symbols)) > 0;
    if (end->recent_symbols.size() == kRememberedSymbols)
      end->recent_symbols.erase(end->recent_symbols.begin());
    end->recent_symbols.push_back(hash_of(fit.symbols));
    // For a long prompt, LibTorch would take longer than the compiler.
    // Loading code on another thread could spoil a capture of the caller's.
    waits = end->op.device.is_cuda() || is_exact() || variety_.is_small() ||
            seconds > account_.seconds_to_compile(end->depth) ||
            (is_familiar && !known.executable && should_wait());
    // What is assumed of the heaviest call may not hold for this one; the next graph then goes by this.
    if (end->depth < pattern.steps.size() || !end->graphs.empty() ||
        pattern.weight.at(pattern.heaviest) <= order.weight)
      return;
    order.hints = pattern.heaviest;
    order.weight = pattern.weight.at(pattern.heaviest);
  });
  const bool is_awaited = place(order, ending.memory, waits);
  if (waits) known = find_symbolic(ending, liveness, is_far_heavier);
  known.is_awaited = is_awaited || (waits && !known.executable && order.hints != fit.symbols);
  return known;
}

bool Records::place(const Order& wanted, std::span<const SlotMemory> memory, bool waits) {
  const auto find = [&]() -> std::shared_ptr<Order> {
    const auto same = std::ranges::find_if(orders_, [&](const auto& order) {
      return order->end == wanted.end && serves(order->liveness, wanted.liveness);
    });
    return same != orders_.end() ? *same : nullptr;
  };
  std::shared_ptr<Order> order = with_ledger([&](Ledger&) { return find(); });
  if (!order) {
    if (!affords_compile(*wanted.end)) return false;
    const auto made = std::make_shared<Order>(wanted);
    for (const SlotMemory& slot : memory)
      made->roles.push_back({.is_input = slot.is_input, .is_live = slot.is_live});
    made->job = std::make_shared<Job>(
        [request = request_for(*made, memory), raw = made.get()](bool is_in_background) mutable {
          request.is_in_background = is_in_background;
          raw->build(request);
        });
    const std::scoped_lock lock(mutex_);
    order = find();
    if (!order) order = orders_.emplace_back(made);
    has_orders_ = true;
  }
  if (!waits) {
    order->job->start();
    return true;
  }
  order->job->finish();
  collect_orders();
  return false;
}

std::string Records::tell_apart(const Order& order) const {
  Difference nearest;
  for (const auto& [number, weak] : recent_graphs_) {
    const std::shared_ptr<const Node> end = weak.lock();
    if (!end || (!end->is_symbolic && end->entry == nullptr)) continue;
    Difference difference = find_difference(order.end->path(), end->path(), number);
    if (end == order.end && end->is_symbolic && end->graphs.back().liveness == order.liveness)
      difference = {SIZE_MAX, c10::str("a call was far larger than graph ", number,
                                       " was tuned for, or broke what that assumes")};
    if (difference.shared_ops >= nearest.shared_ops) nearest = std::move(difference);
  }
  return nearest.text.empty() && ledger_.graph_count > 0 ? "it has other ops than the graphs before"
                                                         : nearest.text;
}

void Records::install(const Order& order) {
  Node& end = *order.end;
  if (!order.executable) {
    const bool is_news = leave_to_libtorch(end, "LibTorch runs a graph, because " + order.failure + ".");
    TORCH_CHECK(!settings_.strict, "Braze: ", order.failure,
                ". This is an error because BRAZE_STRICT is set.");
    if (is_news) {
      TORCH_WARN("Braze: ", order.failure, ". LibTorch runs this graph from now on.");
    }
    return;
  }
  GraphSummary summary = order.executable->summary();
  summary.compile_seconds = order.seconds;
  if (order.pattern) summary.symbols = describe_symbols(*order.pattern, order);
  if (end.op.device.is_cpu() && summary.arena_bytes > runtime::memory_limit() / 2) {
    leave_to_libtorch(end,
                      "LibTorch runs a graph whose temporaries would pass their limit, half of the memory.");
    return;
  }
  std::optional<CompiledGraph> evicted;
  const std::scoped_lock lock(mutex_);
  if (ledger_.graphs.size() >= kMaxGraphs) evicted = tree_.evict_graph();
  if (evicted) ledger_.graphs.erase(evicted->number);
  account_.note_compile(summary.compile_seconds, end.depth, end.is_symbolic);
  summary.cause = tell_apart(order);
  end.graphs.push_back(
      {order.liveness, order.executable, ledger_.add_graph(std::move(summary)), order.weight});
  tree_.use(end.graphs.back());
  if (recent_graphs_.size() == kComparedGraphs) recent_graphs_.pop_front();
  recent_graphs_.emplace_back(end.graphs.back().number, order.end);
}

bool Records::is_left_to_libtorch(const Node& end) {
  const std::scoped_lock lock(mutex_);
  return end.is_left_to_libtorch;
}

bool Records::leave_to_libtorch(Node& end, const std::string& note) {
  const std::scoped_lock lock(mutex_);
  end.is_left_to_libtorch = true;
  return ledger_.notes.insert(note).second;
}

}  // namespace braze::internal
