#include "frontend/api/function.h"

#include "frontend/api/embedding.h"
#include "frontend/api/report.h"
#include "frontend/capture/data_hooks.h"

namespace braze::internal {
namespace {

std::shared_ptr<Watchlist> checked_watchlist(const Options& options) {
  TORCH_CHECK(options.mode <= Mode::MaxAutotune, "braze::compile: ", static_cast<int>(options.mode),
              " is not a mode. Use Mode::Default, Mode::ReduceOverhead or Mode::MaxAutotune.");
  for (size_t i = 0; i < options.watch.size(); ++i) {
    TORCH_CHECK(static_cast<bool>(options.watch[i]), "braze::compile: entry ", i,
                " of Options::watch is an empty module. Construct the module first.");
  }
  return std::make_shared<Watchlist>(options.watch);
}

Ledger ledger_of(const std::shared_ptr<Function>& function) {
  return require(function).records->with_ledger([](const Ledger& ledger) { return ledger; });
}

}  // namespace

Function::Function(const Options& options, Traits traits)
    : traits(traits),
      watchlist(checked_watchlist(options)),
      records(std::make_shared<Records>(options.mode, options.dynamic,
                                        std::bind_front(&Watchlist::step_count_of, watchlist))) {
  if (const char* problem = records->is_enabled() ? install_data_hooks() : nullptr) records->disable(problem);
}

Function& require(const std::shared_ptr<Function>& function) {
  TORCH_CHECK(function != nullptr,
              "braze: this compiled function was moved from. Use the object that it was moved to.");
  return *function;
}

std::shared_ptr<Function> create_function(const Options& options) {
  return std::make_shared<Function>(options, Function::Traits());
}

std::shared_ptr<Function> create_guarded_function(Mode mode, bool forbids_breaks,
                                                  std::optional<bool> dynamic) {
  return std::make_shared<Function>(Options{.mode = mode, .dynamic = dynamic},
                                    Function::Traits{forbids_breaks, /*is_guarded=*/true});
}

void wait(const std::shared_ptr<Function>& function) { require(function).records->wait(); }

Stats stats(const std::shared_ptr<Function>& function) { return stats_of(ledger_of(function)); }

std::string explain(const std::shared_ptr<Function>& function) { return text_of(ledger_of(function)); }

}  // namespace braze::internal
