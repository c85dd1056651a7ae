#pragma once

#include <braze/internal/replay.h>

#include "frontend/execution/undo_log.h"
#include "frontend/replay/inputs.h"
#include "frontend/replay/observation.h"

namespace braze::internal {

/// Repeats an observed call, without its host code, for inputs with the same key.
class Plan {
 public:
  enum class Verdict : uint8_t {
    Holds,
    Moved,  ///< An input lies elsewhere than in both observations; a third can tell whether that matters.
    Stale,  ///< A captured tensor has gone or changed.
    Unfit,  ///< This call alone needs its host code.
  };

  /// The observations must be steady. What the `previous` plan for their key let move may still move.
  Plan(const Observation& earlier, std::shared_ptr<const Observation> later, const Plan* previous);

  /// The storage of a cell in one call, and where its places count from.
  struct Memory {
    c10::Storage storage;
    int64_t start = 0;
  };
  /// Checks what the key leaves out, and takes hold of the cells that exist already. Changes nothing.
  Verdict admit(const Inputs& inputs, std::vector<Memory>& memory) const;
  Results run(Inputs inputs, std::vector<Memory> memory) const;

  bool has_kernels() const;

 private:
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
    bool is_late = false;  ///< Whether an immediate op computes the indices.
  };

  void add_index_check(const TensorRef& indices, const IndexRange& range);
  Verdict bind(size_t number, const Inputs& inputs, Memory& memory) const;
  bool has_new_overlap(std::span<const Memory> memory) const;
  bool indices_are_valid(std::span<const Memory> memory, bool late) const;
  void allocate(std::span<Memory> memory) const;
  void run_program(const Inputs& inputs, std::span<const Memory> memory, std::span<Number> numbers,
                   const UndoLog& counters) const;
  at::Tensor make_output(const Output& output, const Inputs& inputs, std::span<const Memory> memory,
                         std::span<const at::Tensor> earlier) const;

  std::shared_ptr<const Observation> observation_;
  std::vector<Binding> bindings_;  ///< One for each cell.
  std::unordered_map<const c10::TensorImpl*, const Sighting*> captured_tensors_;
  std::vector<IndexCheck> index_checks_;
  bool writes_existing_cells_ = false;
  bool returns_old_gradient_ = false;
  bool draws_on_gpu_ = false;
};

}  // namespace braze::internal
