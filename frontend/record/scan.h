#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

// The ops `braze::_scan` and `braze::_scan_backward`: the part of a recurrent layer that goes step by step.
// Their tensors are dense matrices. Those of the whole sequence have the rows of one step after another.
namespace braze::internal::scan {

inline constexpr std::string_view kForward = "braze::_scan";
inline constexpr std::string_view kBackward = "braze::_scan_backward";

inline bool is_scan(std::string_view op) { return op == kForward || op == kBackward; }

enum class Cell : uint8_t { Lstm, Gru, Tanh, Relu };

/// In the backward op, the state, the cells and the sequence are gradients.
enum Argument : uint8_t {
  kWeight,
  kState,
  kCells,       ///< Only an LSTM has them.
  kBatchSizes,  ///< Of a packed sequence.
  kCell,
  kReverse,
  kSequence,    ///< The projected inputs, or the gradient of the outputs.
  kBias,        ///< Forward, of a GRU. The other cells have it in the projected inputs.
  kTakesNotes,  ///< Forward.
};

/// Backward.
inline constexpr Argument kNotes = kBias;

enum Result : uint8_t {
  kLastState,
  kLastCells,
  kOutputs,  ///< Backward, the gradient of the projected inputs.
  kExtra,    ///< The notes. Backward, a GRU's gradient of the state's products.
};

constexpr int64_t gate_count(Cell cell) {
  if (cell == Cell::Lstm) return 4;
  return cell == Cell::Gru ? 3 : 1;
}

/// How many matrices a step leaves for the backward pass, side by side. The first is the state before it.
constexpr int64_t note_count(Cell cell) {
  if (cell == Cell::Lstm) return 7;
  return cell == Cell::Gru ? 5 : 2;
}

/// The rows of one step. They belong to the first rows of the state.
struct Step {
  int64_t first = 0;
  int64_t rows = 0;
};

/// Whether they are positive, start at `batch`, never grow, and add up to `rows`.
bool are_batch_sizes(std::span<const int64_t> sizes, int64_t batch, int64_t rows);

/// In the order in which they run. Without `batch_sizes`, each has the whole batch.
std::vector<Step> steps_of(std::span<const int64_t> batch_sizes, int64_t batch, int64_t rows, bool descends);

}  // namespace braze::internal::scan
