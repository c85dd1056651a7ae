#include "frontend/support/threads.h"

#include <dlfcn.h>
#include <sched.h>

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include "frontend/support/background.h"
#include "runtime/affinity.h"
#include "runtime/resources.h"

namespace braze::internal {
namespace {

/// The OpenMP runtime that LibTorch loaded. Linking one of our own could bring a second into the process.
struct OpenMp {
  void (*parallel)(void (*)(void*), void*, unsigned, unsigned) = nullptr;
  int (*thread_number)() = nullptr;
  int (*team_size)() = nullptr;
  int (*pause)(int kind) = nullptr;
  void (*set_threads)(int) = nullptr;
  int (*exchange_mkl_threads)(int) = nullptr;

  OpenMp() {
    void* libtorch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    const auto find = [&]<typename Function>(Function& function, const char* name) {
      // The loader binds LibTorch's calls in this order too.
      void* symbol = dlsym(RTLD_DEFAULT, name);
      if (symbol == nullptr && libtorch != nullptr) symbol = dlsym(libtorch, name);
      function = reinterpret_cast<Function>(symbol);
    };
    find(parallel, "GOMP_parallel");
    find(thread_number, "omp_get_thread_num");
    find(team_size, "omp_get_num_threads");
    find(pause, "omp_pause_resource_all");
    find(set_threads, "omp_set_num_threads");
    find(exchange_mkl_threads, "MKL_Set_Num_Threads_Local");
  }

  bool found() const { return parallel != nullptr && thread_number != nullptr && team_size != nullptr; }
};

const OpenMp& openmp() {
  static const OpenMp runtime;
  return runtime;
}

int64_t core_count() {
  static const int64_t kCores = runtime::within_cpu_quota(std::ssize(runtime::processors_for_helpers()));
  return kCores;
}

using Work = std::function<void(int, int)>;

void join_team(void* work) {
  (**static_cast<const Work**>(work))(openmp().thread_number(), openmp().team_size());
}

}  // namespace

runtime::Host libtorch_host() {
  const int threads = openmp().found() && !at::in_parallel_region() ? at::get_num_threads() : 1;
  return {.max_threads = threads, .run_team = [threads](const Work& work) {
            const Work* shared = &work;
            openmp().parallel(join_team, static_cast<void*>(&shared), threads, 0);
          }};
}

CoreLeftFree::CoreLeftFree() {
  // The number of threads changes LibTorch's roundings.
  if (!is_background_busy() || openmp().set_threads == nullptr ||
      at::globalContext().deterministicAlgorithms())
    return;

  const int threads = at::get_num_threads();
  if (threads == 1 || threads < core_count()) return;
  threads_ = threads;
  // at::set_num_threads would do this for all threads, and empty oneDNN's cache.
  openmp().set_threads(threads - 1);
  if (openmp().exchange_mkl_threads != nullptr) mkl_threads_ = openmp().exchange_mkl_threads(threads - 1);
}

CoreLeftFree::~CoreLeftFree() {
  if (threads_ == 0) return;
  openmp().set_threads(threads_);
  if (openmp().exchange_mkl_threads != nullptr) openmp().exchange_mkl_threads(mkl_threads_);
}

bool has_idle_core() { return libtorch_host().max_threads > 1 && core_count() > 1 && !is_background_busy(); }

std::thread start_beside_host(std::function<void()> work) {
  // An idle member of the team spins for some milliseconds. A large team takes too long to start again.
  constexpr int kSmallTeam = 4;
  if (const int threads = at::get_num_threads(); threads >= core_count() && threads <= kSmallTeam)
    dismiss_threads();
  return std::thread([work = std::move(work), host = sched_getcpu()] {
    runtime::Processors others = runtime::processors_for_helpers();
    if (others.size() > 1) others.erase(host);
    runtime::run_on(others);
    work();
  });
}

void dismiss_threads() {
  constexpr int kSoftPause = 1;
  if (openmp().pause != nullptr) openmp().pause(kSoftPause);
}

}  // namespace braze::internal
