#pragma once

#include <cstddef>
#include <unordered_set>

namespace braze::internal {

/// Recording costs time, which is lost if a record never comes again. After several such calls, this lets a
/// call be recorded only if the shapes of its arguments have come before.
class ShapeFilter {
 public:
  bool is_wary() const { return doubt_ >= kWary; }

  /// For a wary filter; `shapes` is a hash of the call's.
  bool admits(size_t shapes);
  /// `was_new` says that the call added to the records, and ran no program.
  void note_outcome(bool was_new);

 private:
  static constexpr int kWary = 6;

  int doubt_ = 0;
  std::unordered_set<size_t> seen_;
  size_t last_shapes_ = 0;
  /// Calls with one set of shapes whose records differed all the same, and how many calls that makes it sit
  /// out.
  int surprises_ = 0;
  int pause_ = 0;
};

}  // namespace braze::internal
