// Arguments that lie on the host, such as numbers, go to the start of the arena in one copy. The program's
// temporaries follow them.

#include <dlfcn.h>
#include <filesystem>
#include <numeric>

#include "codegen/cuda/compile.h"
#include "frontend/execution/gpu/devices.h"
#include "frontend/execution/gpu/driver.h"
#include "frontend/execution/gpu/loaded_program.h"
#include "frontend/support/gpu.h"

namespace braze::internal {
namespace {

namespace cuda = runtime::cuda;

constexpr int64_t kNewestTarget = 90;

CUdeviceptr address_of(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

int64_t alignment_of(CUdeviceptr address) { return std::gcd<CUdeviceptr>(address, cuda::kWidestAccess); }

/// PyTorch's package for CUDA brings Triton, and so a libdevice for those who have no toolkit.
std::string libdevice_of_triton() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<const void*>(&at::globalContext), &library) == 0) return "";
  return std::filesystem::path(library.dli_fname).parent_path() /
         "../../triton/backends/nvidia/lib/libdevice.10.bc";
}

class GpuExecutable final : public Executable {
 public:
  explicit GpuExecutable(const CompileRequest& request)
      : Executable(request),
        gpu_(record_.front()->device),
        launches_graph_(request.mode != Mode::Default),
        options_(request.settings.compile_options(1)) {
    for (const SlotMemory& slot : request.memory)
      roles_.push_back({.is_input = slot.is_input, .is_live = slot.is_live});
    if (!record_.front()->gpu_switches.uses_cudnn) against_convolutions_ = "cuDNN is turned off";
    const auto context = device_for(gpu_).enter();
    try {
      compile(request);
    } catch (const cuda::ConvolutionRefused& refusal) {
      against_convolutions_ = c10::str("Braze cannot use cuDNN for this graph (", refusal.what(), ")");
      compile(request);
    }
  }

 private:
  void compile(const CompileRequest& request) {
    ir::Graph graph;
    lowering_ = lower_into(graph);
    std::vector<void*> arguments;
    ir::Dims alignments;
    int64_t staged_bytes = 0;
    for (const Binding& binding : lowering_.arguments) {
      arguments.push_back(binding.is_number ? &request.numbers[binding.position]
                                            : start_of(request.memory, binding.position));
      alignments.push_back(is_on_host(binding) ? int64_t{sizeof(Number)}
                                               : alignment_of(address_of(arguments.back())));
      if (is_on_host(binding)) staged_bytes += ir::round_up(bytes_of(binding), sizeof(Number));
    }
    staged_bytes_ = ir::round_up(staged_bytes, cuda::kRegionAlignment);
    code_ = build(graph, std::move(alignments), request.memory, arguments, summary_);
  }

  Lowering lower_into(ir::Graph& graph) const {
    GraphMemory memory(record_, roles_, std::vector<bool>(roles_.size()), graph);
    memory.add_ops(record_, [&](const RecordedOp& op) {
      const bool objects =
          !against_convolutions_.empty() && op.info->name.find("convolution") != std::string::npos;
      return objects ? against_convolutions_.c_str() : nullptr;
    });
    return memory.finish();
  }

  bool is_on_host(const Binding& binding) const {
    return binding.is_number || lowering_.slots[binding.position].device.is_cpu();
  }

  int64_t bytes_of(const Binding& binding) const {
    if (binding.is_number) return static_cast<int64_t>(binding.count * sizeof(Number));
    return lowering_.slots[binding.position].bytes();
  }

  /// A result has no memory yet, but that will be as aligned as a null pointer.
  void* start_of(std::span<const SlotMemory> memory, size_t number) const {
    const SlotMemory& slot = memory[number];
    const SlotBuffer& buffer = lowering_.slots[number];
    if (slot.is_input) return buffer.start_in(data_of(slot.storage), slot.origin);
    return cuda::to_pointer(buffer.first() * buffer.item_bytes);
  }

  std::unique_ptr<LoadedProgram> build(ir::Graph& graph, ir::Dims alignments,
                                       std::span<const SlotMemory> memory,
                                       const std::vector<void*>& arguments, GraphSummary& summary) const {
    const codegen::cuda::Options target{
        .architecture = std::min(device_for(gpu_).architecture(), kNewestTarget),
        .alignments = alignments,
        .libdevice = libdevice_of_triton(),
        .precision = record_.front()->gpu_switches.precision,
        .launches_graph = launches_graph_,
        .describe_failure = [&](int64_t call) { return lowering_.calls[call].failure(record_); }};
    const codegen::cuda::Compilation compiled = codegen::cuda::compile(graph, target, options_);
    auto code = std::make_unique<LoadedProgram>(compiled.program, gpu_, std::move(alignments));
    if (compiled.program.tunes) {
      summary.tuning_note = c10::str("Timing chose another launch shape or algorithm for ",
                                     tune(code->executor(), memory, arguments), " of its ",
                                     compiled.program.steps.size(), " steps.");
    }
    summary.kernels = compiled.kernels;
    summary.reused_kernels = compiled.is_from_cache ? compiled.kernels : 0;
    summary.arena_bytes = static_cast<int64_t>(code->executor().arena_bytes());
    return code;
  }

  /// On copies of all that the program writes.
  int64_t tune(cuda::Executor& executor, std::span<const SlotMemory> memory,
               std::vector<void*> arguments) const {
    std::vector<c10::Storage> copies;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Binding& binding = lowering_.arguments[i];
      if (binding.is_number || !lowering_.slots[binding.position].is_written) continue;
      const size_t bytes = bytes_of(binding);
      const c10::Storage& copy = copies.emplace_back(own(allocate_on(gpu_, bytes), bytes));
      if (memory[binding.position].is_input) copy_bytes(copy, borrow(arguments[i], bytes, gpu_));
      arguments[i] = data_of(copy);
    }
    const c10::DataPtr arena = allocate_on(gpu_, staged_bytes_ + executor.arena_bytes());
    std::vector<CUdeviceptr> addresses;
    return executor.tune(stage(arguments, arena, addresses), options_.tuning.seconds);
  }

  /// Uploads the host's arguments. The result points to `addresses`.
  cuda::Run stage(std::span<void* const> arguments, const c10::DataPtr& arena,
                  std::vector<CUdeviceptr>& addresses) const {
    const CUdeviceptr start = address_of(arena.get());
    std::vector<Number> staged;
    addresses.reserve(arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Binding& binding = lowering_.arguments[i];
      addresses.push_back(is_on_host(binding) ? start + (staged.size() * sizeof(Number))
                                              : address_of(arguments[i]));
      if (!is_on_host(binding)) continue;
      const size_t first = staged.size();
      staged.resize(first + ir::ceil_div(bytes_of(binding), sizeof(Number)));
      std::memcpy(&staged[first], arguments[i], bytes_of(binding));
    }
    CUstream stream = handle_of(current_stream(gpu_));
    // The driver stages pageable memory before it returns. LibTorch's non-blocking copies count on that too.
    if (!staged.empty())
      cuda::driver().cuMemcpyHtoDAsync(start, staged.data(), staged.size() * sizeof(Number), stream);
    return {addresses, start + staged_bytes_, stream};
  }

  /// Batches that are cut from one tensor may start anywhere. An argument that is once less aligned than
  /// before is never counted on again.
  void allow_for_alignments(std::span<const SlotMemory> memory, const std::vector<void*>& arguments) const {
    const auto is_aligned = [&](size_t i) {
      return is_on_host(lowering_.arguments[i]) ||
             (address_of(arguments[i]) & (code_->alignments()[i] - 1)) == 0;
    };
    std::optional<ir::Dims> lowered;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (is_aligned(i)) continue;
      if (!lowered) lowered = code_->alignments();
      (*lowered)[i] = lowering_.slots[lowering_.arguments[i].position].item_bytes;
    }
    if (!lowered) return;
    ir::Graph graph;
    lower_into(graph);
    GraphSummary unreported;
    code_ = build(graph, std::move(*lowered), memory, arguments, unreported);
  }

  c10::DataPtr allocate_result(size_t bytes) const override { return allocate_on(gpu_, bytes); }

  void execute(std::span<const SlotMemory> memory, std::vector<void*> arguments,
               Perform perform) const override {
    const c10::DeviceGuard on_gpu(gpu_);
    const auto context = device_for(gpu_).enter();
    const std::scoped_lock one_at_a_time(code_mutex_);
    allow_for_alignments(memory, arguments);
    GpuArena& arena = arenas_->on(current_stream(gpu_));
    const std::scoped_lock lock(arena.mutex);
    if (const size_t bytes = staged_bytes_ + code_->executor().arena_bytes(); bytes > arena.bytes) {
      arena.bytes = 0;
      arena.data.clear();
      arena.data = allocate_on(gpu_, bytes);
      arena.bytes = bytes;
    }
    std::vector<CUdeviceptr> addresses;
    cuda::Run run = stage(arguments, arena.data, addresses);
    run.call = [&](int64_t call, cuda::Addresses at) {
      c10::SmallVector<void*, 8> operands;
      for (const int32_t slot : lowering_.calls[call].slots) {
        operands.push_back(lowering_.slots[slot].device.is_cpu() ? start_of(memory, slot)
                                                                 : cuda::to_pointer(at[operands.size()]));
      }
      perform(call, operands);
    };
    run.do_without_graph = [](const std::exception& error) {
      TORCH_WARN("Braze: ", error.what(), " This call launches its kernels without a CUDA graph.");
    };
    code_->executor().run(run);
  }

  c10::Device gpu_;
  bool launches_graph_;
  codegen::CompileOptions options_;
  std::vector<SlotMemory> roles_;  ///< The slots without their storages.
  std::string against_convolutions_;
  int64_t staged_bytes_ = 0;
  mutable std::mutex code_mutex_;
  mutable std::unique_ptr<LoadedProgram> code_;
};

}  // namespace

std::shared_ptr<Executable> compile_for_gpu(const CompileRequest& request) {
  return std::make_shared<GpuExecutable>(request);
}

}  // namespace braze::internal
