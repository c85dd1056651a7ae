// Timing a model or function. Both calls leave it and its optimizer as they were; see docs/cli.md.
#pragma once

#include <filesystem>

#include <braze/internal/examples.h>

namespace braze {

struct CompareOptions {
  std::vector<Mode> modes = {Mode::Default, Mode::ReduceOverhead, Mode::MaxAutotune};
  std::vector<Watched> watch{};
  int rounds = 9;
};

struct BRAZE_EXPORT Comparison {
  /// The median of the rounds, and their range.
  struct Spread {
    double median = 0;
    double lowest = 0;
    double highest = 0;
  };
  struct Row {
    Mode mode = Mode::Default;
    Spread seconds;  ///< Of a call.
    Spread speedup;  ///< Over eager in the same round.
    double largest_difference = 0;
    double compile_seconds = 0;  ///< With empty caches.
    /// The number of calls after which compiling has paid; none if it never does.
    std::optional<int64_t> break_even_calls;
    Stats stats;
  };

  Spread eager_seconds;
  double largest_result = 0;  ///< The scale for the differences.
  std::vector<Row> rows;

  std::string text() const;
  std::string json() const;
};

struct ProfileOptions {
  Mode mode = Mode::Default;
  std::vector<Watched> watch{};
  int calls = 20;
};

/// Times and counts are those of the mean call.
struct BRAZE_EXPORT Profile {
  struct Kernel {
    std::string name;
    std::vector<std::string> ops;
    std::string part;  ///< "forward", "backward" or "optimizer".
    double seconds = 0;
    double calls = 0;
    double flops = 0;
    double bytes = 0;
  };

  double seconds = 0;
  double forward_seconds = 0;
  double backward_seconds = 0;
  double optimizer_seconds = 0;
  double host_seconds = 0;      ///< All that is outside compiled programs.
  std::vector<Kernel> kernels;  ///< The slowest first.
  std::string trace;            ///< Each kernel of each call, in Chrome's format.

  std::string text() const;
  std::string json() const;
  void save_trace(const std::filesystem::path& path) const;
};

namespace internal {
BRAZE_EXPORT Comparison compare_callee(const Callee& callee, const CompareOptions& options);
BRAZE_EXPORT Profile profile_callee(const Callee& callee, const ProfileOptions& options);
}  // namespace internal

/// Times eager against each mode, in turns. `examples` is a tensor or a std::tuple of arguments.
template <typename Model, typename Examples>
Comparison compare(Model&& model, const Examples& examples, const CompareOptions& options = {}) {
  return internal::compare_callee(internal::callee_of(model, examples, options.watch), options);
}

/// Compiles the model, and times each of its kernels.
template <typename Model, typename Examples>
Profile profile(Model&& model, const Examples& examples, const ProfileOptions& options = {}) {
  return internal::profile_callee(internal::callee_of(model, examples, options.watch), options);
}

}  // namespace braze
