#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>

namespace braze::internal {

/// Where the deferred ops of one call spent their time.
struct Effort {
  double program_seconds = 0;
  double libtorch_seconds = 0;
  int64_t libtorch_ops = 0;
  bool recorded = false;        ///< Whether it met an op that no record had.
  bool is_learning = false;     ///< Whether it has made a pattern, or gone on where one stops.
  bool awaits_program = false;  ///< Whether LibTorch stood in for one that is being compiled.
  int64_t ops = 0;
  size_t kind = 0;  ///< A hash of its ops and their sizes.
  bool has_sizes_from_values = false;
};

/// Weighs the time that a function spends on recording and compiling against the time that its programs save.
/// Steady shapes are always compiled. Others have to repay it, or the function steps aside for LibTorch.
///
/// What it decides by the clock changes roundings. So with `is_exact`, it goes by counts alone.
class Account {
 public:
  /// Whether recent calls have mostly lost.
  bool is_wary() const { return doubt_ >= kWary; }
  /// Whether it wants to know the shapes of calls.
  bool has_doubts() const { return doubt_ > 0; }

  /// Whether a call should be recorded or followed. `shapes` is a hash of its own.
  bool admits(size_t shapes, bool is_exact);
  /// For a call that was.
  void note_call(std::optional<size_t> shapes, const Effort& effort, bool is_exact);
  int64_t calls() const { return calls_; }

  /// `runs_in_a_row` counts the record's runs since the last call that did without it.
  bool affords_compile(int64_t runs_in_a_row, bool is_exact) const;
  void note_compile(double seconds, size_t ops, bool is_symbolic = false);
  double seconds_to_compile(size_t ops) const { return compile_seconds_per_op_ * static_cast<double>(ops); }
  void note_programs(double seconds);

 private:
  static constexpr int kWary = 6;

  struct Shapes {
    int64_t calls = 0;
    int64_t next_grant = 0;
    bool is_worth_programs = false;
    bool was_new = false;
    /// By how many its calls with new records have lately outnumbered the others.
    int surprises = 0;
    /// Admitted calls in a row that lost all the same, and how many calls that makes these shapes sit out.
    int losses = 0;
    int pause = 0;
  };

  /// How many calls a program needs to make up for its compile.
  double calls_to_repay() const;
  void grant_if_due(Shapes& shapes);

  int doubt_ = 0;
  int64_t calls_ = 0;
  int64_t graphs_ = 0;
  bool has_symbolic_graphs_ = false;
  int64_t refusals_ = 0;
  int64_t excused_lessons_ = 0;
  double balance_ = 0;  ///< In seconds.
  /// The last compile, and the last call that lost, stand for the next.
  double compile_seconds_per_op_ = 1e-3;
  Effort last_loss_;
  std::unordered_map<size_t, Shapes> by_hash_;
  size_t last_shapes_ = 0;
};

}  // namespace braze::internal
