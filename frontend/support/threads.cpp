#include "frontend/support/threads.h"

#include <dlfcn.h>

#include <ATen/Parallel.h>

namespace braze::internal {
namespace {

/// The OpenMP runtime that LibTorch loaded. Linking one of our own could bring a second into the process.
struct OpenMp {
  void (*parallel)(void (*)(void*), void*, unsigned, unsigned) = nullptr;
  int (*thread_number)() = nullptr;
  int (*team_size)() = nullptr;
  int (*pause)(int kind) = nullptr;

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
  }

  bool found() const { return parallel != nullptr && thread_number != nullptr && team_size != nullptr; }
};

const OpenMp& openmp() {
  static const OpenMp runtime;
  return runtime;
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

void dismiss_threads() {
  constexpr int kSoftPause = 1;
  if (openmp().pause != nullptr) openmp().pause(kSoftPause);
}

}  // namespace braze::internal
