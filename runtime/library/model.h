#pragma once

#include <mutex>
#include <span>
#include <sys/types.h>

#include "runtime/cpu/executor.h"
#include "runtime/library/image.h"
#include "runtime/library/team.h"

namespace braze::runtime {

/// A library's program with a state of its own. Calls take turns. Errors are std::exceptions.
class Model {
 public:
  /// The blocks are read where they lie until something writes them.
  Model(const Contents& contents, const std::byte* const* blocks, int threads);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  void run(std::span<const braze_tensor> inputs, std::span<const braze_tensor> outputs);
  void read(const braze_tensor& tensor);
  void write(const braze_tensor& tensor);

 private:
  struct Free {
    void operator()(std::byte* data) const;
  };

  const StateTensor& find(const braze_tensor& tensor) const;
  std::byte* writable(int64_t block);
  void forget_team_of_parent();

  const Interface& interface_;
  const Program& program_;
  std::mutex mutex_;
  std::vector<const std::byte*> blocks_;
  std::vector<std::unique_ptr<std::byte, Free>> copies_;
  std::vector<bool> stale_;  ///< By argument: whether the preparation has yet to see it.
  Arena arena_;
  Arena prepared_;
  Host host_;
  std::unique_ptr<Team> team_;
  pid_t team_process_ = 0;
};

}  // namespace braze::runtime
