#pragma once

#include <braze/options.h>

#include "frontend/execution/arenas.h"
#include "frontend/execution/check.h"
#include "frontend/execution/libtorch_ops.h"
#include "frontend/execution/summary.h"
#include "frontend/lowering/lower.h"
#include "frontend/support/settings.h"

namespace braze::internal {

class HeadStart;

/// A record to compile for the slots that are live in `memory`. Compiling changes no tensor.
struct CompileRequest {
  Record record;
  std::span<const SlotMemory> memory;
  std::span<Number> numbers;
  std::vector<bool> steady;
  Mode mode;
  const Settings& settings;
  std::shared_ptr<ArenaPool> arenas;
  int threads = 1;
  ir::Ints hints;  ///< For the record's symbols.
  /// Otherwise `memory` has no storages, and there are no numbers.
  bool may_tune = true;
  bool is_in_background = false;
  bool is_decoding_step = false;
};

/// A compiled record: a program, and how to bind it to the tensors of a call.
class Executable {
 public:
  virtual ~Executable() = default;

  GraphSummary summary() const;
  int64_t kernels() const { return fault() != nullptr ? 0 : summary_.kernels; }
  /// Why LibTorch runs its ops for good, or null.
  const std::string* fault() const { return is_faulty_.load(std::memory_order_acquire) ? &fault_ : nullptr; }

  /// Whether it is right for these values of its record's symbols.
  bool fits(ir::Ints symbols) const { return ir::hold(assumptions_, symbols); }

  /// It takes the symbols from the thread's scope. On a GPU, it only puts the work on the current stream.
  void run(std::span<const SlotMemory> memory, std::span<Number> numbers, const UndoLog& counters,
           HeadStart* head_start = nullptr) const;

  /// Whether a head start would pay, if host code and program take as long again.
  virtual bool gains_by_head_start(double /*host_seconds*/, double /*program_seconds*/) const {
    return false;
  }
  /// Null if it cannot now.
  virtual std::unique_ptr<HeadStart> start_early(ir::Ints symbols) const;

 protected:
  /// Performs a call step.
  using Perform = c10::function_ref<void(int64_t call, std::span<void* const> operands)>;

  /// For execute() to throw, having changed no value, if LibTorch should run this call.
  struct Declined : std::runtime_error {
    using runtime_error::runtime_error;
  };

  explicit Executable(const CompileRequest& request)
      : record_(request.record),
        arenas_(request.arenas),

        awaits_check_(request.settings.checks) {}

  void describe_steps(Steps steps, codegen::Probes probes, const Settings& settings);

  void perform(const CallSite& site, std::span<void* const> operands, std::span<const Number> numbers) const;

  Record record_;
  std::shared_ptr<ArenaPool> arenas_;
  Lowering lowering_;
  GraphSummary summary_;
  ir::Assumptions assumptions_;
  std::shared_ptr<const Steps> steps_;

 private:
  /// Returns whether it has code of its own for an op that the program calls, and has run that.
  virtual bool run_own_code(size_t /*op*/, MemoryOf /*memory_of*/) const { return false; }
  virtual c10::DataPtr allocate_result(size_t bytes) const = 0;
  /// With a head start, it runs what that has left.
  virtual void execute(std::span<const SlotMemory> memory, std::vector<void*> arguments, Perform perform,
                       HeadStart* head_start, AfterStep after_step) const = 0;
  void check(std::span<const SlotMemory> memory, std::span<Number> numbers) const;
  void run_program(std::span<const SlotMemory> memory, std::span<Number> numbers, const UndoLog& counters,
                   HeadStart* head_start, AfterStep after_step = {}) const;

  codegen::Probes probes_;
  mutable std::mutex check_mutex_;
  mutable std::atomic<bool> awaits_check_;
  mutable std::atomic<bool> is_faulty_ = false;
  mutable std::string fault_;
};

}  // namespace braze::internal
