#pragma once

#include "frontend/capture/slots.h"
#include "frontend/patterns/pattern.h"

namespace braze::internal {

class Executable;
class HeadStart;

/// A graph that has run after much host code. Most likely the next call that starts alike will run it too.
struct Forecast {
  std::weak_ptr<Node> end;
  std::weak_ptr<Pattern> pattern;  ///< If the graph is symbolic.
  std::weak_ptr<Executable> executable;
  size_t symbol_count = 0;
  const RecordedOp* first_op = nullptr;  ///< Only to tell records apart. Null for a pattern.
};

/// Gives the forecast graph a head start while a session follows its record or pattern.
class Forerunner {
 public:
  Forerunner();
  Forerunner(const Forerunner&) = delete;
  Forerunner& operator=(const Forerunner&) = delete;
  ~Forerunner();

  /// At the start of a record.
  void expect(const Forecast& forecast);
  /// After each op that is left pending.
  void keep_up(const Node& node, std::span<const Fit> fits, const SlotTable& slots,
               std::span<const Number> numbers);
  /// Stops the work. Returns it if it is that of this program, or else null.
  HeadStart* hand_over(const Executable& executable, ir::Ints symbols);
  /// Before anything writes or frees the pending ops' inputs.
  void drop();

 private:
  std::shared_ptr<Node> end_;
  Record record_;  ///< Up to there, unless there is a pattern.
  std::shared_ptr<Pattern> pattern_;
  std::shared_ptr<Executable> executable_;
  size_t symbol_count_ = 0;
  std::unique_ptr<HeadStart> head_start_;
};

}  // namespace braze::internal
