#include "codegen/tuning/trial.h"

#include <chrono>

#include "passes/passes.h"

namespace braze::codegen {
namespace {

constexpr int kFewestTurns = 3;
constexpr int kMostTurns = 60;
constexpr std::chrono::milliseconds kRaceTime{600};

}  // namespace

Trial::Trial(mlir::func::FuncOp function, Choices choices, const Machine& machine, const Rehearsal& rehearsal)
    : choices_(std::move(choices)), rehearsal_(rehearsal), arguments_(rehearsal.arguments) {
  const mlir::OwningOpRef<mlir::func::FuncOp> copy = function.clone();
  Sites::apply(choices_, *copy);
  for (const passes::Pass& pass : passes::placing_passes()) pass.run(*copy, machine.target());
  Assembly assembly = assemble(*copy, load_kernels(llvm::to_vector(copy.get().getOps<ir::KernelOp>()),
                                                   machine, Dump(""), DiskCache("", 0)));
  program_ = std::move(assembly.program);
  std::ranges::transform(assembly.sources, std::back_inserter(sites_), Sites::of);
  runtime::add_prepared_arguments(program_, prepared_, arguments_);
  runtime::prepare(program_, arguments_, std::vector<bool>(arguments_.size(), true), rehearsal.host);
}

void Trial::run(runtime::Arena& arena) {
  std::vector<double> seconds(program_.steps.size());
  runtime::Host host = rehearsal_.host;
  host.step_seconds = seconds;
  rehearsal_.reset();
  runtime::execute(program_, arguments_, arena, host);
  for (auto [best, now] : llvm::zip(best_seconds_, seconds)) best = std::min(best, now);
}

void Trial::race(Trial& a, Trial& b, runtime::Arena& arena) {
  for (Trial* trial : {&a, &b}) trial->best_seconds_.assign(trial->program_.steps.size(), HUGE_VAL);
  const auto end = std::chrono::steady_clock::now() + kRaceTime;
  for (int turn = 0; turn < kFewestTurns || (turn < kMostTurns && std::chrono::steady_clock::now() < end);
       ++turn) {
    a.run(arena);
    b.run(arena);
  }
}

double Trial::seconds() const { return std::reduce(best_seconds_.begin(), best_seconds_.end()); }

double Trial::seconds_of(size_t site) const {
  double total = 0;
  for (const auto [owner, seconds] : llvm::zip(sites_, best_seconds_)) total += owner == site ? seconds : 0;
  return total;
}

}  // namespace braze::codegen
