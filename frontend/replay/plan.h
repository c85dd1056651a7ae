#pragma once

#include "frontend/replay/arithmetic.h"
#include "frontend/replay/spare_gradients.h"

namespace braze::internal {

/// How to repeat an observed call, without its host code, for inputs with the same key.
class Plan {
 public:
  /// The observations must be steady, and on one path. What the `previous` plan for that path let move or
  /// change may still do so. Null if the numbers of the calls cannot be explained.
  static std::shared_ptr<Plan> make(const Observation& earlier, std::shared_ptr<const Observation> later,
                                    const Plan* previous);
  Plan(const Observation& earlier, std::shared_ptr<const Observation> later, const Plan* previous,
       std::vector<Sample> samples, Formulas formulas);

  /// Why it should not be used, if so.
  std::string find_drawback() const;

  enum class Forecast : uint8_t { Right, Wrong, OtherPath };
  /// Whether it would have had the numbers of a call whose host code has run.
  Forecast check(const Observation& call) const;

  bool has_kernels() const;
  const Observation& observation() const { return *observation_; }
  /// Null unless a result has a backward pass to come.
  const std::shared_ptr<const Plan>& backward() const { return backward_; }
  const History& history() const {
    return *observation_->history;  // NOLINT(bugprone-unchecked-optional-access)
  }

 private:
  friend class Replay;

  /// An input that had one address in both observations may also be captured, under another name.
  struct Binding {
    bool is_captured = false;
    bool pins_storage = false;
    bool pins_offset = false;
  };
  struct IndexCheck {
    const TensorRef* indices = nullptr;
    IndexRange range;
    Place place;
    /// Set if the call computes the indices: the stage before whose program they are checked.
    std::optional<size_t> stage;
  };

  /// Whether the cell is there before the call.
  bool exists(size_t cell) const;
  void add_index_check(size_t stage, const TensorRef& indices, const IndexRange& range);

  std::shared_ptr<const Observation> observation_;
  std::vector<Sample> samples_;
  Arithmetic arithmetic_;
  SpareGradients spare_gradients_;
  std::shared_ptr<const Plan> backward_;
  std::vector<Binding> bindings_;  ///< One for each cell.
  std::unordered_map<const c10::TensorImpl*, const Sighting*> captured_tensors_;
  std::vector<IndexCheck> index_checks_;
  /// What the call changes before its last check, or at all if it may have to run again.
  std::vector<size_t> cells_at_risk_;
  std::vector<c10::Device> generators_at_risk_;
  bool writes_existing_cells_ = false;
  bool returns_old_gradient_ = false;
  bool draws_on_gpu_ = false;
};

}  // namespace braze::internal
