#include <dlfcn.h>
#include <filesystem>
#include <numeric>

#include "codegen/cuda/compile.h"
#include "frontend/execution/gpu/attention.h"
#include "frontend/execution/gpu/devices.h"
#include "frontend/execution/gpu/driver.h"
#include "frontend/execution/gpu/stream_arena.h"
#include "frontend/execution/gpu/tuning.h"
#include "frontend/execution/step_timer.h"
#include "frontend/support/gpu.h"
#include "runtime/cuda/race.h"

namespace braze::internal {
namespace {

namespace cuda = runtime::cuda;

constexpr int64_t kNewestTarget = 90;
// In the default mode, tensors often move. Fewer steps are launched sooner than a graph is patched.
constexpr size_t kStepsWorthAGraph = 8;

CUdeviceptr address_of(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

int64_t alignment_of(CUdeviceptr address) { return std::gcd<CUdeviceptr>(address, cuda::kWidestAccess); }

/// PyTorch's package for CUDA brings Triton, and so a libdevice for those who have no toolkit.
std::string libdevice_of_triton() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<const void*>(&at::globalContext), &library) == 0) return "";
  return std::filesystem::path(library.dli_fname).parent_path() /
         "../../triton/backends/nvidia/lib/libdevice.10.bc";
}

/// Launches the steps one by one, and waits for them.
runtime::Stopwatch time_steps(cuda::Executor& executor, cuda::Run run) {
  runtime::Stopwatch times;
  std::vector<cuda::Owned<CUevent>> events;
  run.after_step = [&] {
    cuda::driver().cuEventRecord(events.emplace_back(cuda::create_event()).get(), run.stream);
  };
  run.after_step();
  executor.run(run);
  cuda::driver().cuEventSynchronize(events.back().get());
  for (size_t i = 1; i < events.size(); ++i) {
    float milliseconds = 0;
    cuda::driver().cuEventElapsedTime(&milliseconds, events[i - 1].get(), events[i].get());
    times.seconds.push_back(milliseconds / 1e3);
  }
  return times;
}

class GpuExecutable final : public Executable {
 public:
  explicit GpuExecutable(const CompileRequest& request)
      : Executable(request),
        gpu_(record_.front()->device),
        mode_(request.mode),
        hints_(request.hints.begin(), request.hints.end()),
        marks_writes_(request.settings.checks),
        // Each shape's graphs would keep memory of their own.
        calls_attention_(hints_.empty() && can_capture_attention()),
        options_(request.settings.compile_options(1)) {
    for (const SlotMemory& slot : request.memory)
      roles_.push_back({.is_input = slot.is_input, .is_live = slot.is_live});
    for (const RecordedOp* op : record_) {
      if (!op->gpu_switches.uses_cudnn && op->info->name.find("convolution") != std::string::npos)
        objections_[op] = "cuDNN is turned off";
    }
    const auto context = device_for(gpu_).enter();
    while (!compile(request)) assumptions_.clear();
  }

 private:
  /// Returns false if a library has refused some ops, which are LibTorch's from now on.
  bool compile(const CompileRequest& request) {
    const ir::SizeScope scope(hints_, &assumptions_);
    ir::Graph graph;
    lowering_ = lower_into(graph);
    std::vector<void*> arguments;
    ir::Dims alignments;
    for (const Binding& binding : lowering_.arguments) {
      void*& start = arguments.emplace_back();
      if (request.may_tune)
        start = binding.is_number ? &request.numbers[binding.position]
                                  : start_of(request.memory, binding.position);
      alignments.push_back(is_on_host(binding) ? int64_t{sizeof(Number)} : alignment_of(address_of(start)));
    }
    codegen::cuda::Compilation compiled = generate(graph, alignments);
    try {
      load(std::move(compiled.program), std::move(alignments), request.memory, arguments, summary_);
    } catch (const cuda::Refused& refused) {
      const size_t known = objections_.size();
      for (const auto& [step, reason] : refused.reasons) {
        const codegen::StepSummary& summary = compiled.steps[step];
        if (summary.origin)
          objections_[record_[*summary.origin]] =
              c10::str("its ", summary.name, " is refused (", reason, ")");
      }
      if (objections_.size() == known) throw;
      return false;
    }
    summary_.kernels = compiled.kernels;
    summary_.reused_kernels = compiled.is_from_cache ? compiled.kernels : 0;
    describe_steps(std::move(compiled.steps), std::move(compiled.probes), request.settings);
    return true;
  }

  Lowering lower_into(ir::Graph& graph) const {
    const auto objection = [&](const RecordedOp& op) {
      const auto found = objections_.find(&op);
      return found != objections_.end() ? found->second.c_str() : nullptr;
    };
    return lower(record_, roles_, std::vector<bool>(roles_.size()), graph,
                 {objection, marks_writes_, calls_attention_});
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

  codegen::cuda::Compilation generate(ir::Graph& graph, const ir::Dims& alignments) const {
    const codegen::cuda::Options target{
        .architecture = std::min(device_for(gpu_).architecture(), kNewestTarget),
        .alignments = alignments,
        .libdevice = libdevice_of_triton(),
        .precision = record_.front()->gpu_switches.precision,
        .describe_failure = [&](int64_t call) { return lowering_.calls[call].failure(record_); }};
    codegen::cuda::Compilation compiled = codegen::cuda::compile(graph, target, options_);
    compiled.program.launches_graph = mode_ != Mode::Default || compiled.steps.size() >= kStepsWorthAGraph;
    return compiled;
  }

  void load(cuda::Program program, ir::Dims alignments, std::span<const SlotMemory> memory,
            const std::vector<void*>& arguments, GraphSummary& summary) const {
    auto code = std::make_unique<LoadedProgram>(std::move(program), gpu_, std::move(alignments));
    if (code->program().tunes)
      summary.tuning_note =
          choose_ways(*code, gpu_, options_, [&] { return tune(code->executor(), memory, arguments); });
    summary.arena_bytes = static_cast<int64_t>(code->executor().arena_bytes());
    code_ = std::move(code);
    attention_ = {};
  }

  /// On copies of all that the program writes.
  ir::Dims tune(cuda::Executor& executor, std::span<const SlotMemory> memory,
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
    GpuArena arena;
    ir::Dims ways;
    with_run(executor, arguments, arena,
             [&](cuda::Run& run) { ways = executor.tune(run, options_.tuning.seconds); });
    return ways;
  }

  /// Uploads the host's arguments, and the symbols.
  void with_run(const cuda::Executor& executor, std::span<void* const> arguments, GpuArena& memory,
                c10::function_ref<void(cuda::Run&)> use) const {
    const ir::Ints symbols = hints_.empty() ? ir::Ints() : ir::SizeScope::symbols();
    ir::Dims words(symbols.begin(), symbols.end());
    std::vector<CUdeviceptr> addresses(arguments.size() + 2);
    std::ranges::transform(arguments, addresses.begin(), address_of);
    c10::SmallVector<std::pair<size_t, size_t>> staged = {{arguments.size() + 1, 0}};
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Binding& binding = lowering_.arguments[i];
      if (!is_on_host(binding)) continue;
      const size_t first = staged.emplace_back(i, words.size()).second;
      words.resize(first + ir::ceil_div(bytes_of(binding), sizeof(int64_t)));
      std::memcpy(&words[first], arguments[i], bytes_of(binding));
    }
    const c10::Stream stream = current_stream(gpu_);
    StreamArena arena(memory, stream, words.size(), executor.arena_bytes());
    arena.upload(std::move(words));
    addresses[arguments.size()] = arena.counters();
    for (const auto [argument, word] : staged) addresses[argument] = arena.staged(word);
    cuda::Run run{addresses, arena.temporaries(), handle_of(stream)};
    use(run);
  }

  /// Batches that are cut from one tensor may start anywhere. An argument that is once less aligned than
  /// before is never counted on again.
  void allow_for_alignments(std::span<const SlotMemory> memory, const std::vector<void*>& arguments) const {
    std::optional<ir::Dims> lowered;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if ((address_of(arguments[i]) & (code_->alignments()[i] - 1)) == 0 ||
          is_on_host(lowering_.arguments[i]))
        continue;
      if (!lowered) lowered = code_->alignments();
      (*lowered)[i] = lowering_.slots[lowering_.arguments[i].position].item_bytes;
    }
    if (!lowered) return;
    ir::Assumptions assumptions;
    const ir::SizeScope scope(hints_, &assumptions);
    ir::Graph graph;
    lower_into(graph);
    codegen::cuda::Compilation compiled = generate(graph, *lowered);
    GraphSummary unreported;
    load(std::move(compiled.program), std::move(*lowered), memory, arguments, unreported);
    later_assumptions_ = std::move(assumptions);
    later_steps_ = std::make_shared<const Steps>(std::move(compiled.steps));
  }

  c10::DataPtr allocate_result(size_t bytes) const override { return allocate_on(gpu_, bytes); }

  void connect_host(cuda::Run& run, std::span<const SlotMemory> memory, Perform perform) const {
    run.call = [=, this](int64_t call, cuda::Addresses at) {
      c10::SmallVector<void*, 8> operands;
      for (const int32_t slot : lowering_.calls[call].slots) {
        operands.push_back(lowering_.slots[slot].device.is_cpu() ? start_of(memory, slot)
                                                                 : cuda::to_pointer(at[operands.size()]));
      }
      perform(call, operands);
    };
    run.capture = [this](int64_t call, cuda::Addresses at, CUstream stream) {
      const CallSite& site = lowering_.calls[call];
      try {
        return attention_.capture(*record_[site.op], site, lowering_, at, stream);
      } catch (const std::exception& error) {
        TORCH_WARN("Braze: attention runs between CUDA graphs, because its capture failed: ", error.what());
        throw;
      }
    };
    run.do_without_graph = [](const std::exception& error) {
      TORCH_WARN("Braze: ", error.what(), " This call launches its kernels without a CUDA graph.");
    };
  }

  void launch(cuda::Executor& executor, cuda::Run& run, AfterStep after_step) const {
    std::vector<void*> addresses;
    if (after_step && !later_steps_) {
      std::ranges::transform(run.arguments, std::back_inserter(addresses), cuda::to_pointer);
      run.after_step = [&] { after_step(addresses, cuda::to_pointer(run.arena)); };
    }
    BestTimes* best_times = later_steps_ ? nullptr : summary_.best_times.get();
    if (after_step || !are_times_wanted(best_times)) return executor.run(run);
    report_times(later_steps_ ? later_steps_ : steps_, best_times, time_steps(executor, run));
  }

  void execute(std::span<const SlotMemory> memory, std::vector<void*> arguments, Perform perform,
               HeadStart* /*head_start*/, AfterStep after_step) const override try {
    const c10::DeviceGuard on_gpu(gpu_);
    const auto context = device_for(gpu_).enter();
    const std::scoped_lock one_at_a_time(code_mutex_);
    allow_for_alignments(memory, arguments);
    if (!ir::hold(later_assumptions_, ir::SizeScope::symbols()))
      throw Declined("a compiled graph does not fit tensors that start at odd addresses");
    cuda::Executor& executor = code_->executor();
    attention_.enter(current_stream(gpu_));
    with_run(executor, arguments, arenas_->on(current_stream(gpu_)), [&](cuda::Run& run) {
      connect_host(run, memory, perform);
      launch(executor, run, after_step);
    });
  } catch (const cuda::Refused& refused) {
    throw Declined(c10::str("a library refuses a step of a compiled graph (", refused.what(), ")"));
  }

  c10::Device gpu_;
  Mode mode_;
  ir::Dims hints_;
  bool marks_writes_;
  bool calls_attention_;
  codegen::CompileOptions options_;
  std::vector<SlotMemory> roles_;  ///< The slots without their storages.
  std::map<const RecordedOp*, std::string> objections_;
  mutable std::mutex code_mutex_;  ///< Guards all below.
  mutable std::unique_ptr<LoadedProgram> code_;
  mutable AttentionGraphs attention_;
  // Of the code for lower alignments, if it has come to that.
  mutable ir::Assumptions later_assumptions_;
  mutable std::shared_ptr<const Steps> later_steps_;
};

}  // namespace

std::shared_ptr<Executable> compile_for_gpu(const CompileRequest& request) {
  return std::make_shared<GpuExecutable>(request);
}

}  // namespace braze::internal
