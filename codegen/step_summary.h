#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mlir {
class Operation;
}

namespace braze::codegen {

enum class Part : uint8_t { Forward, Backward, Optimizer };

/// The origin of an op in a graph is the name of its part, a space, and that of the ATen op.
inline constexpr std::array<const char*, 3> kPartNames = {"forward", "backward", "optimizer"};

/// What profiles say of a step.
struct StepSummary {
  std::string name;  ///< Its kind and its loops.
  std::vector<std::string> ops;
  /// That of its contraction or, without one, of its latest op.
  Part part = Part::Forward;
  double flops = 0;
  double bytes = 0;  ///< Each element that it reads or writes counts once.

  /// How many threads could share it. Zero if that is not known.
  int64_t tasks = 0;
  int64_t free_steps = 0;       ///< See runtime::Step.
  std::vector<size_t> written;  ///< The program's arguments that it may change.

  std::optional<size_t> origin;  ///< The number of its first op, if ops have numbers.

  std::string text() const;
};

/// `sources` has the kernel or call behind each step. A kernel's work goes to its first step.
std::vector<StepSummary> summarize_steps(const std::vector<mlir::Operation*>& sources);

}  // namespace braze::codegen
