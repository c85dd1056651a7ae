#include "runtime/affinity.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <dlfcn.h>
#include <link.h>
#include <memory>
#include <sched.h>
#include <string>
#include <vector>

namespace braze::runtime {
namespace {

// Linux has at most this many processors, and refuses a mask that is too short for the machine.
constexpr int kMaxProcessors = 8192;
using Mask = std::array<cpu_set_t, kMaxProcessors / CPU_SETSIZE>;

/// Empty if the system does not tell.
Processors own_processors() {
  Mask mask{};
  Processors processors;
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return processors;
  for (int cpu = 0; cpu < kMaxProcessors; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) processors.insert(cpu);
  }
  return processors;
}

bool openmp_may_bind() {
  return std::ranges::any_of(std::array{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

/// Python packages bring copies of their own, under other names and out of RTLD_DEFAULT's sight.
std::vector<std::string> loaded_openmp_runtimes() {
  std::vector<std::string> paths;
  const auto visit = [](dl_phdr_info* library, size_t, void* found) {
    const std::string_view path = library->dlpi_name;
    if (path.find("omp", path.rfind('/') + 1) != std::string_view::npos)
      static_cast<std::vector<std::string>*>(found)->emplace_back(path);
    return 0;
  };
  dl_iterate_phdr(visit, &paths);
  return paths;
}

/// The processors of all the runtime's places if `own` is the first, to which it binds the main thread.
/// Any other set is the user's choice.
Processors places_around(const Processors& own, const std::string& runtime) {
  const std::unique_ptr<void, int (*)(void*)> library(dlopen(runtime.c_str(), RTLD_LAZY | RTLD_NOLOAD),
                                                      dlclose);
  if (!library) return {};
  const auto find = [&](const char* name) { return dlsym(library.get(), name); };
  const auto count_given = reinterpret_cast<int (*)()>(find("omp_get_num_procs"));
  const auto count_places = reinterpret_cast<int (*)()>(find("omp_get_num_places"));
  const auto place_size = reinterpret_cast<int (*)(int)>(find("omp_get_place_num_procs"));
  const auto read_place = reinterpret_cast<void (*)(int, int*)>(find("omp_get_place_proc_ids"));
  if (!count_given || !count_places || !place_size || !read_place) return {};

  Processors all;
  for (int place = 0; place < count_places(); ++place) {
    std::vector<int> processors(place_size(place));
    read_place(place, processors.data());
    all.insert(processors.begin(), processors.end());
    if (place == 0 && all != own) return {};
  }
  // libgomp keeps places inside the set that the process started with, except those of GOMP_CPU_AFFINITY.
  // Of that set it tells only the size.
  return std::ssize(all) <= count_given() ? all : Processors();
}

}  // namespace

Processors processors_for_helpers() {
  const Processors own = own_processors();
  if (own.empty()) return {std::max(0, sched_getcpu())};
  Processors processors = own;
  if (openmp_may_bind()) {
    for (const std::string& runtime : loaded_openmp_runtimes()) processors.merge(places_around(own, runtime));
    run_on(own);  // LLVM's runtime binds a thread that asks about places.
  }
  return processors;
}

void run_on(const Processors& processors) {
  // A thread that never chose a set follows its cpuset when that grows.
  if (const Processors own = own_processors(); own.empty() || own == processors) return;
  Mask mask{};
  for (const int cpu : processors) CPU_SET_S(cpu, sizeof(mask), mask.data());
  sched_setaffinity(0, sizeof(mask), mask.data());
}

}  // namespace braze::runtime
