#pragma once

#include "frontend/export/capture.h"
#include "frontend/patterns/pattern.h"

namespace braze::internal {

/// The subject's ops for all of its sizes, with some of those at 1 and the others above.
struct Variant {
  std::unique_ptr<Capture> capture;  ///< At the hints.
  ir::Dims hints;
  /// Null if the capture has obstacles.
  std::shared_ptr<const Pattern> pattern;
  ir::Assumptions conditions;
  std::map<size_t, ir::Size> numbers;  ///< Those of the trace that are sizes.
  std::vector<ir::Shape> outputs;
};

/// Traces a subject with dynamic sizes at several of them. The first has as few at 1 as can be. Throws if its
/// records follow no pattern.
std::vector<Variant> find_variants(const Subject& subject);

}  // namespace braze::internal
