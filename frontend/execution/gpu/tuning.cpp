#include "frontend/execution/gpu/tuning.h"

#include <nlohmann/json.hpp>

#include "codegen/disk_cache.h"
#include "frontend/execution/gpu/devices.h"

namespace braze::internal {
namespace {

namespace cuda = runtime::cuda;

std::string key_of(const cuda::Program& program, const cuda::Device& device, int64_t seconds) {
  ir::Dims facts = cuda::encode(program);
  facts.insert(facts.end(),
               {seconds, device.architecture(), device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)});
  const auto has = [&](cuda::Step::Kind kind) {
    return std::ranges::count(program.steps, kind, &cuda::Step::kind) > 0;
  };
  if (has(cuda::Step::Kind::Matmul))
    facts.push_back(static_cast<int64_t>(cuda::blas().cublasLtGetVersion.unchecked()));
  if (has(cuda::Step::Kind::Convolution))
    facts.push_back(static_cast<int64_t>(cuda::dnn().cudnnGetVersion.unchecked()));
  return codegen::DiskCache::name_for(
      {reinterpret_cast<const char*>(facts.data()), facts.size() * sizeof(int64_t)});
}

}  // namespace

std::string choose_ways(LoadedProgram& loaded, c10::Device gpu, const codegen::CompileOptions& options,
                        c10::function_ref<ir::Dims()> race) {
  const codegen::DiskCache disk(options.cache_folder, options.cache_bytes);
  cuda::Program program = loaded.program();
  // The first line may name a dump.
  program.ptx.erase(0, program.ptx.find('\n'));
  const std::string entry = disk.enabled() ? key_of(program, device_for(gpu), options.tuning.seconds) : "";
  const std::optional<std::string> stored = disk.read(entry);
  ir::Dims ways = stored ? nlohmann::json::parse(*stored).get<ir::Dims>() : ir::Dims();
  const bool is_known = stored && loaded.executor().choose(ways);
  if (!is_known) {
    ways = race();
    if (disk.enabled()) disk.write(entry, nlohmann::json(ways).dump());
  }
  return c10::str(is_known ? "Earlier timing, from the cache," : "Timing",
                  " chose another launch shape or algorithm for ",
                  std::ssize(ways) - std::ranges::count(ways, 0), " of its ", ways.size(), " steps.");
}

}  // namespace braze::internal
