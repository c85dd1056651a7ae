#include "frontend/execution/gpu/loaded_program.h"

#include "frontend/execution/gpu/devices.h"
#include "frontend/support/gpu.h"
#include "runtime/cuda/sizes.h"

namespace braze::internal {

namespace cuda = runtime::cuda;

struct LoadedProgram::Resident {
  cuda::Catalog catalog;
  std::list<std::pair<ir::Dims, cuda::Executor>> by_symbols;  ///< The most recently used comes first.
};

namespace {

constexpr size_t kMaxShapes = 64;
constexpr int64_t kRunsOfShapeWithoutGraph = 3;

/// Unloading has to wait for the GPU, and any such call would spoil a capture that is under way. So programs
/// wait here for the next load, which has to do the same.
struct Retired {
  std::mutex mutex;
  std::vector<std::unique_ptr<LoadedProgram::Resident>> programs;
};

Retired& retired_on(c10::Device gpu) {
  static auto* const retired = new std::array<Retired, kMaxGpus>();
  return retired->at(gpu.index());
}

void unload_retired(c10::Device gpu) {
  Retired& retired = retired_on(gpu);
  std::unique_lock lock(retired.mutex);
  auto programs = std::exchange(retired.programs, {});
  lock.unlock();
  if (programs.empty()) return;
  const auto no_capture_of_ours = device_for(gpu).lock();
  synchronize(gpu);
  programs.clear();
}

}  // namespace

LoadedProgram::LoadedProgram(cuda::Program program, c10::Device gpu, ir::Dims alignments)
    : program_(std::move(program)), gpu_(gpu), alignments_(std::move(alignments)) {
  unload_retired(gpu);
  resident_ = std::make_unique<Resident>(Resident{cuda::Catalog(program_, device_for(gpu))});
}

LoadedProgram::~LoadedProgram() {
  Retired& retired = retired_on(gpu_);
  const std::scoped_lock lock(retired.mutex);
  retired.programs.push_back(std::move(resident_));
}

cuda::Executor& LoadedProgram::executor() {
  auto& known = resident_->by_symbols;
  const ir::Ints symbols = program_.formulas.empty() ? ir::Ints() : ir::SizeScope::symbols();
  const auto found = std::ranges::find_if(
      known, [&](const auto& entry) { return std::ranges::equal(entry.first, symbols); });
  if (found != known.end()) {
    known.splice(known.begin(), known, found);
  } else if (symbols.empty()) {
    known.emplace_front(ir::Dims(), cuda::Executor(program_, resident_->catalog));
  } else {
    known.emplace_front(
        ir::Dims(symbols.begin(), symbols.end()),
        cuda::Executor(cuda::with_sizes(program_, symbols), resident_->catalog, kRunsOfShapeWithoutGraph));
    if (known.size() > kMaxShapes) known.pop_back();
  }
  return known.front().second;
}

}  // namespace braze::internal
