#include "codegen/tuning/trial.h"

#include <chrono>

#include "passes/passes.h"
#include "runtime/stopwatch.h"

namespace braze::codegen {
namespace {

constexpr int kFewestTurns = 5;
constexpr int kMostTurns = 41;
constexpr std::chrono::milliseconds kRaceTime{500};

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

std::set<size_t> Trial::company_of(size_t site) const {
  std::set<size_t> company;
  for (const std::set<size_t>& sites : sites_) {
    if (sites.contains(site)) company.insert(sites.begin(), sites.end());
  }
  return company;
}

std::vector<double> Trial::run(runtime::Arena& arena) const {
  rehearsal_.reset();
  runtime::Host host = rehearsal_.host;
  runtime::Stopwatch stopwatch;
  host.after_step = [&] { stopwatch.lap(); };
  runtime::execute(program_, arguments_, arena, host);
  std::vector<double> by_site(choices_.size() + 1);
  for (const auto [sites, seconds] : llvm::zip(sites_, stopwatch.seconds)) {
    for (const size_t site : sites) by_site[site] += seconds;
    by_site.back() += seconds;
  }
  return by_site;
}

Race::Race(const Trial& challenger, const Trial& holder, runtime::Arena& arena, int length)
    : ratios_(holder.choices().size() + 1) {
  const auto end = std::chrono::steady_clock::now() + (length * kRaceTime);
  for (int turn = 0;
       turn < length * kFewestTurns || (turn < length * kMostTurns && std::chrono::steady_clock::now() < end);
       ++turn) {
    const std::vector<double> first = (turn % 2 == 0 ? challenger : holder).run(arena);
    const std::vector<double> second = (turn % 2 == 0 ? holder : challenger).run(arena);
    for (auto [ratios, a, b] : llvm::zip(ratios_, first, second)) {
      const double ratio = a > 0 && b > 0 ? b / a : 1;
      ratios.push_back(turn % 2 == 0 ? ratio : 1 / ratio);
    }
  }
  for (std::vector<double>& ratios : ratios_) std::ranges::sort(ratios);
}

double Race::speedup(size_t site) const {
  const std::vector<double>& ratios = ratios_[site];
  const size_t few = ratios.size() / 4;
  return ratios[few] > 1 || ratios[ratios.size() - 1 - few] < 1 ? ratios[ratios.size() / 2] : 1;
}

}  // namespace braze::codegen
