// Each round turns one knob at all sites at once, and keeps it where it gained.
#include "codegen/tuning/tune.h"

#include <chrono>

#include <llvm/Support/FormatVariadic.h>

#include "codegen/tuning/trial.h"

namespace braze::codegen {
namespace {

using ir::Knob;

struct Candidate {
  Knob knob;
  int64_t value;
};

// The likeliest gains come first, since it may stop early.
constexpr Candidate kCandidates[] = {
    {Knob::RunnerUp, 1},   {Knob::Vectors, 3},     {Knob::FlipPacking, 1}, {Knob::FlipOrder, 1},
    {Knob::Winograd, 2},   {Knob::BlockRows, 24},  {Knob::Winograd, 4},    {Knob::Winograd, 1},
    {Knob::Vectors, 2},    {Knob::Vectors, 4},     {Knob::RunSteps, 128},  {Knob::RunSteps, 256},
    {Knob::BlockRows, 72}, {Knob::BlockRows, 768}, {Knob::FlipStaging, 1}, {Knob::Unroll, 4}};

// A choice must win by more than the noise.
constexpr double kSiteGain = 1.03;
constexpr double kProgramGain = 1.01;
// It stops after so many rounds without such a gain.
constexpr size_t kPatience = 5;
constexpr int kLengthOfLastRace = 3;
constexpr double kSmallestShare = 0.002;
constexpr double kShortestSeconds = 20e-6;

class Search {
 public:
  Search(mlir::func::FuncOp function, const Sites& sites, const Machine& machine, const Rehearsal& rehearsal)
      : function_(function),
        sites_(sites),
        machine_(machine),
        rehearsal_(rehearsal),
        untuned_(build(Choices(sites.size()))),
        best_(untuned_) {
    best_->run(arena_);
    const std::vector<double> seconds = best_->run(arena_);
    for (size_t site = 0; site < sites.size(); ++site) {
      if (seconds[site] >= std::max(kShortestSeconds, kSmallestShare * seconds.back()))
        worthwhile_.push_back(site);
    }
  }

  size_t site_count() const { return worthwhile_.size(); }

  /// Returns whether it has gained anything worth more rounds.
  bool attempt(const Candidate& candidate) {
    const auto turned_at = [&](const auto& is_chosen) {
      Choices choices = best_->choices();
      for (const size_t site : llvm::make_filter_range(worthwhile_, is_chosen))
        choices[site][static_cast<size_t>(candidate.knob)] = candidate.value;
      return choices;
    };
    const Choices everywhere = turned_at(
        [&](size_t site) { return candidate.knob != Knob::Winograd || sites_.is_convolution(site); });
    if (everywhere == best_->choices()) return false;
    const std::shared_ptr<Trial> trial = build(everywhere);
    const Race race(*trial, *best_, arena_);
    const auto gains = [&](const Race& in, const Trial& challenger, size_t site) {
      return challenger.choices()[site] != best_->choices()[site] && in.speedup(site) >= kSiteGain &&
             challenger.company_of(site) == best_->company_of(site);
    };
    const Choices winners = turned_at([&](size_t site) { return gains(race, *trial, site); });
    if (winners == best_->choices()) return false;
    // Of many sites, some win by chance. And a layout that gains at its site may cost its neighbours more.
    const std::shared_ptr<Trial> merged = winners == everywhere ? trial : build(winners);
    const Race again(*merged, *best_, arena_);
    if (again.speedup(sites_.size()) < 1) return false;
    const Choices confirmed = turned_at([&](size_t site) { return gains(again, *merged, site); });
    if (confirmed == best_->choices()) return false;
    best_ = confirmed == winners ? merged : build(confirmed);
    return again.speedup(sites_.size()) >= kProgramGain;
  }

  /// The choices and their speedup, from a race of their own: the races that chose them flatter them.
  std::pair<Choices, double> finish() {
    const double speedup =
        best_ == untuned_ ? 1 : Race(*best_, *untuned_, arena_, kLengthOfLastRace).speedup(sites_.size());
    return speedup >= kProgramGain ? std::pair(best_->choices(), speedup)
                                   : std::pair(untuned_->choices(), 1.0);
  }

 private:
  std::shared_ptr<Trial> build(Choices choices) const {
    return std::make_shared<Trial>(function_, std::move(choices), machine_, rehearsal_);
  }

  mlir::func::FuncOp function_;
  const Sites& sites_;
  const Machine& machine_;
  const Rehearsal& rehearsal_;
  runtime::Arena arena_;
  std::shared_ptr<Trial> untuned_;
  std::shared_ptr<Trial> best_;
  std::vector<size_t> worthwhile_;
};

std::pair<Choices, double> search(mlir::func::FuncOp function, const Sites& sites, const Machine& machine,
                                  const Tuning& tuning) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(tuning.seconds);
  const Rehearsal rehearsal = tuning.rehearse();
  Search search(function, sites, machine, rehearsal);
  if (search.site_count() == 0) return search.finish();
  size_t last_round = kPatience;
  for (const auto [round, candidate] : llvm::enumerate(kCandidates)) {
    if (std::chrono::steady_clock::now() >= end || round >= last_round) break;
    tuning.show_progress(llvm::formatv("tuning {0} kernels, round {1} of at most {2}", search.site_count(),
                                       round + 1, std::size(kCandidates)),
                         /*is_last=*/false);
    if (search.attempt(candidate)) last_round = round + 1 + kPatience;
  }
  auto result = search.finish();
  tuning.show_progress(
      llvm::formatv("tuned {0} kernels, for a speedup of {1:F2}x", search.site_count(), result.second),
      /*is_last=*/true);
  return result;
}

}  // namespace

std::string tune(mlir::func::FuncOp function, const Machine& machine, const DiskCache& disk,
                 const Tuning& tuning) {
  const Sites sites(function);
  if (sites.size() == 0) return "";
  Choices choices(sites.size());
  const size_t bytes = std::span(choices).size_bytes();
  const std::string entry = DiskCache::name_for(
      llvm::formatv("choices {0} {1} {2}", tuning.seconds, machine.key(), sites.key()).str());
  if (const std::optional<std::string> stored = disk.enabled() ? disk.read(entry) : std::nullopt;
      stored && stored->size() == bytes) {
    std::memcpy(choices.data(), stored->data(), bytes);
    Sites::apply(choices, function);
    return "Its tuning came from the cache.";
  }
  double speedup = 1;
  try {
    std::tie(choices, speedup) = search(function, sites, machine, tuning);
  } catch (const RehearsalFailure&) {
    return "It is not tuned, because one of its ops failed on the values of that call.";
  }
  if (disk.enabled()) disk.write(entry, {reinterpret_cast<const char*>(choices.data()), bytes});
  Sites::apply(choices, function);
  return speedup > 1 ? llvm::formatv("Tuning made it {0:F2}x as fast.", speedup).str()
                     : "Tuning found nothing faster.";
}

}  // namespace braze::codegen
