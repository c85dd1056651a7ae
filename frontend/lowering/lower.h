#pragma once

#include "frontend/record/record.h"
#include "frontend/record/slot.h"
#include "ir/builder.h"

namespace braze::internal {

/// The part of a slot that a record touches; it becomes one buffer of the graph.
struct SlotBuffer {
  ir::Interval extent;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  int64_t item_bytes = 0;
  ir::Size result_bytes;  ///< The size of its storage, if the program has to provide that.
  bool is_written = false;
  c10::Device device = c10::kCPU;

  ir::Size size() const { return extent.high - extent.low + 1; }
  int64_t first() const { return extent.low.current(); }
  int64_t bytes() const { return (extent.high.current() - first() + 1) * item_bytes; }
  void* start_in(void* storage, int64_t origin) const {
    return static_cast<std::byte*>(storage) + ((origin + first()) * item_bytes);
  }
};

/// What to pass for one argument of the program: a slot, or some run-time numbers.
struct Binding {
  bool is_number = false;
  size_t position = 0;
  size_t count = 1;
};

/// Raises the op's error unless its inputs were valid.
using Check = void (*)(bool valid);

/// A call step: an op that LibTorch computes on some slots, or the verdict of a check.
struct CallSite {
  size_t op = 0;
  std::vector<int32_t> slots;
  Check check = nullptr;

  /// The message of a check that fails.
  std::string failure(const Record& record) const;
};

struct Lowering {
  std::vector<SlotBuffer> slots;
  std::vector<Binding> arguments;
  std::vector<CallSite> calls;
  std::vector<Fallback> fallbacks;
  /// If it marks writes: the op and the tensor that each name stands for.
  std::vector<std::pair<size_t, TensorRef>> marks;
};

/// Gives a reason to leave an op to LibTorch although it has a rule, or null.
using Objection = std::function<const char*(const RecordedOp&)>;

struct LoweringOptions {
  Objection objection;
  bool marks_writes = false;
  /// Whether a GPU's fused attention is left to its library, as a step of the program.
  bool calls_attention = false;
};

/// Translates a record op by op: each reads its arguments from buffers and writes its results to buffers.
Lowering lower(const Record& record, std::span<const SlotMemory> memory, const std::vector<bool>& steady,
               ir::Graph& graph, const LoweringOptions& options = {});

/// What a library has in place of the host code.
struct StandIns {
  std::function<ir::Value(size_t position, ir::Element)> number;
  std::function<ir::Buffer()> random_state;  ///< One int64.
  std::function<void(size_t op)> before_op;
};

/// The graph being built, as the ops of a record see it.
class GraphMemory {
 public:
  GraphMemory(const Record& record, std::span<const SlotMemory> memory, const std::vector<bool>& steady,
              ir::Graph& graph, StandIns stand_ins = {});

  void add_ops(const Record& record, const LoweringOptions& options = {});
  const Lowering& lowering() const { return lowering_; }

  ir::Graph& graph() const { return graph_; }
  const StandIns& stand_ins() const { return stand_ins_; }
  ir::Value read(const TensorRef& tensor);
  void write(ir::Value value, const TensorRef& tensor);
  ir::Value read_number(size_t position, ir::Element element);
  void add_check(size_t op, ir::Value invalid, Check check);
  Lowering finish() { return std::move(lowering_); }

 private:
  void add_call(size_t number, const RecordedOp& op, std::string_view callee);
  ir::Buffer buffer_of_number(size_t position, ir::Element element);
  ir::Linear placement_of(const TensorRef& tensor) const;

  ir::Graph& graph_;
  StandIns stand_ins_;
  std::vector<ir::Buffer> buffers_;
  std::unordered_map<size_t, ir::Buffer> numbers_;
  Lowering lowering_;
  /// On a GPU each argument takes a parameter of a launch, so all numbers of one type share one. Zero
  /// elsewhere.
  size_t pooled_numbers_ = 0;
  std::optional<size_t> marked_op_;
};

/// Null for the types that only LibTorch computes with.
std::optional<ir::Element> element_for(c10::ScalarType dtype);

}  // namespace braze::internal
