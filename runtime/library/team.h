#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace braze::runtime {

/// The threads of a model that has no LibTorch to borrow them from. The caller of run() is thread 0.
class Team {
 public:
  explicit Team(int size);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  void run(const std::function<void(int thread, int team_size)>& work);

 private:
  void serve(int thread, int size);
  void dismiss();

  std::vector<std::thread> helpers_;
  const std::function<void(int, int)>* work_ = nullptr;  ///< Null tells the helpers to end.
  std::atomic<uint32_t> round_ = 0;
  std::atomic<uint32_t> busy_ = 0;
};

/// OMP_NUM_THREADS if it is set, or else the physical cores that this process may use, up to its CPU quota.
int default_team_size();

}  // namespace braze::runtime
