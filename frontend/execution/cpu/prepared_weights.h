#pragma once

#include "frontend/storage/stamp.h"
#include "runtime/cpu/executor.h"

namespace braze::internal {

/// What a program keeps from call to call: its weights, packed and folded. All programs of the process that
/// make the same of the same weight share one copy. Safe to use from any thread.
class PreparedWeights {
 public:
  struct Copy;
  using Copies = std::vector<std::shared_ptr<Copy>>;

  /// The bytes that the process may keep. Past it, the copies that were used longest ago go.
  static int64_t limit();

  /// The program must outlive it.
  explicit PreparedWeights(const runtime::Program& program);
  PreparedWeights(const PreparedWeights&) = delete;
  PreparedWeights& operator=(const PreparedWeights&) = delete;
  ~PreparedWeights();

  /// Takes the memory for the copies that no other program seems to have. Its page faults cost many times as
  /// much as filling it, and would hold up the first run.
  void take_memory();

  /// Brings the copies up to date with the arguments, whose stamps `stamp` gives, and appends their buffers
  /// to them. The caller holds the result while it runs the program.
  Copies provide(c10::function_ref<std::vector<Stamp>()> stamp, std::vector<void*>& arguments,
                 const runtime::Host& host);

  /// Tells apart the contents of these copies from all that they have had or will have.
  static std::vector<int64_t> versions_of(const Copies& copies);
  /// Those of the last run, which may be out of date. Their buffers go into the arguments. Empty if one is
  /// gone.
  Copies latest(std::vector<void*>& arguments);

 private:
  struct Use;

  void bind(const Copies& copies, std::vector<void*>& arguments) const;

  const runtime::Program& program_;
  std::vector<Use> uses_;
};

}  // namespace braze::internal
