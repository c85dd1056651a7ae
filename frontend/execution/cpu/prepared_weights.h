#pragma once

#include <list>

#include "frontend/storage/stamp.h"
#include "runtime/cpu/executor.h"

namespace braze::internal {

/// What a program keeps from call to call: its weights, packed and folded. Safe to use from any thread.
class PreparedWeights {
 public:
  struct Copy {
    runtime::Arena memory;
    int64_t bytes = 0;
    std::vector<Stamp> stamps;  ///< Of the arguments that it was made of.
  };

  /// The bytes that all programs of the process may keep. Past it, those that ran longest ago lose their
  /// copies.
  static int64_t limit();

  PreparedWeights();
  PreparedWeights(const PreparedWeights&) = delete;
  PreparedWeights& operator=(const PreparedWeights&) = delete;
  ~PreparedWeights();

  /// Brings the copy up to date with the arguments, whose stamps `stamp` gives, and appends its buffers to
  /// them. The caller holds the result while it runs the program.
  std::shared_ptr<const Copy> provide(const runtime::Program& program,
                                      c10::function_ref<std::vector<Stamp>()> stamp,
                                      std::vector<void*>& arguments, const runtime::Host& host);

 private:
  void keep(std::shared_ptr<Copy> copy);

  std::shared_ptr<Copy> copy_;
  std::list<PreparedWeights*>::iterator place_;
};

}  // namespace braze::internal
