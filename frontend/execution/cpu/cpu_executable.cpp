#include "frontend/execution/cpu/cpu_executable.h"

#include <ATen/Parallel.h>

#include "codegen/formulas.h"
#include "frontend/execution/cpu/loop.h"
#include "frontend/execution/cpu/output_pool.h"
#include "frontend/execution/cpu/prepared_weights.h"
#include "frontend/execution/cpu/rehearsal.h"
#include "frontend/execution/head_start.h"
#include "frontend/execution/step_timer.h"
#include "frontend/lowering/amx.h"
#include "frontend/record/scan.h"
#include "frontend/support/threads.h"
#include "runtime/resources.h"
#include "runtime/sizes.h"

namespace braze::internal {
namespace {

constexpr double kWorkWorthHeadStart = 2e7;
// Several times what it costs to start the helper, and then the team again.
constexpr double kSecondsWorthHeadStart = 3e-4;

class CpuExecutable final : public Executable {
 public:
  explicit CpuExecutable(const CompileRequest& request)
      : Executable(request), decodes_(request.is_decoding_step) {
    const ir::SizeScope scope(request.hints, &assumptions_);
    ir::Graph graph;
    lowering_ =
        lower(record_, request.memory, request.steady, graph,
              {request.settings.has_amx ? Objection(why_left_to_amx) : nullptr, request.settings.checks});
    codegen::CompileOptions options = request.settings.compile_options(request.threads);
    options.uses_one_core = request.is_in_background;
    if (!request.may_tune) options.tuning.seconds = 0;
    const int64_t loop_kernels = compile_loops(options);
    options.tuning.rehearse = [&] { return rehearsal_of(request); };
    codegen::Compilation compilation = codegen::compile(graph, options);
    program_ = std::move(compilation.program);
    for (const runtime::Step& step : program_.preparation)
      weights_.insert(step.operands.begin(), step.operands.end());
    weights_.erase(weights_.lower_bound(lowering_.arguments.size()), weights_.end());
    if (!program_.preparation.empty()) prepared_ = std::make_unique<PreparedWeights>(program_);
    if (prepared_ && request.is_in_background) prepared_->take_memory();

    outputs_ = std::make_shared<OutputPool>(output_bytes(), /*sizes_vary=*/is_symbolic());
    ir::Size arena_bytes = program_.arena_size(request.threads);
    if (is_symbolic()) {
      const ir::Shape sizes = codegen::sizes_of(program_.formulas);
      arena_bytes = sizes[program_.arena_bytes] + (request.threads * sizes[program_.bytes_per_thread]);
      assumptions_.push_back((runtime::memory_limit() / 2) - arena_bytes);
    }
    summary_ = {.kernels = compilation.kernels + loop_kernels,
                .reused_kernels = compilation.reused_kernels,
                .arena_bytes = arena_bytes.current(),
                .prepared_bytes = program_.prepared_bytes,
                .tuning_note = std::move(compilation.tuning_note)};
    if (prepared_) summary_.reread_bytes = std::make_shared<std::atomic<int64_t>>(0);
    describe_steps(std::move(compilation.steps), std::move(compilation.probes), request.settings);
    if (!summary_.best_times && !request.settings.checks)
      reach_ = HeadStart::reach_of(program_, lowering_, *steps_);
  }

  bool gains_by_head_start(double host_seconds, double program_seconds) const override {
    if (decodes_ && is_symbolic()) return !reach_.needs.empty();
    return reach_.work >= kWorkWorthHeadStart &&
           std::min(host_seconds / at::get_num_threads(), program_seconds) >= kSecondsWorthHeadStart;
  }

  std::unique_ptr<HeadStart> start_early(ir::Ints symbols) const override {
    if (!fits(symbols) || !has_idle_core() || are_steps_watched()) return nullptr;
    const ir::SizeScope scope(symbols);
    try {
      HeadStart::Weights weights{.arguments = std::vector<void*>(program_.argument_count)};
      if (prepared_) {
        const auto copies = std::make_shared<PreparedWeights::Copies>(prepared_->latest(weights.arguments));
        if (copies->empty()) return nullptr;
        weights.memory = copies;
        weights.versions = PreparedWeights::versions_of(*copies);
      }
      std::vector<c10::DataPtr> results;
      for (const Binding& binding : lowering_.arguments) {
        const bool is_used = reach_.uses[results.size()] != HeadStart::Reach::Use::None;
        const ir::Size bytes =
            binding.is_number || !is_used ? 0 : lowering_.slots[binding.position].result_bytes;
        results.push_back(bytes != 0 ? allocate_result(bytes.current()) : c10::DataPtr());
      }
      return std::make_unique<HeadStart>(HeadStart::Subject{program_, lowering_, reach_}, symbols,
                                         std::move(results), arenas_->lend(), std::move(weights));
    } catch (const std::exception&) {
      // For want of memory or of a thread. The call can do without.
      return nullptr;
    }
  }

 private:
  bool is_symbolic() const { return !program_.formulas.empty(); }

  /// For the scans that are not unrolled. Returns the number of their kernels.
  int64_t compile_loops(codegen::CompileOptions options) {
    options.tuning.seconds = 0;
    int64_t kernels = 0;
    for (const CallSite& site : lowering_.calls) {
      if (scan::is_scan(record_[site.op]->info->name))
        kernels += loops_.try_emplace(site.op, *record_[site.op], options).first->second.kernels();
    }
    std::erase_if(lowering_.fallbacks,
                  [](const Fallback& fallback) { return scan::is_scan(fallback.op->name); });
    return kernels;
  }

  bool run_own_code(size_t op, MemoryOf memory_of) const override {
    const auto loop = loops_.find(op);
    return loop != loops_.end() && loop->second.run(memory_of, *arenas_);
  }

  size_t output_bytes() const {
    size_t bytes = 0;
    for (const SlotBuffer& buffer : lowering_.slots) bytes += buffer.result_bytes.current();
    return bytes;
  }

  codegen::Rehearsal rehearsal_of(const CompileRequest& request) const {
    codegen::Rehearsal rehearsal = rehearse(lowering_, request.memory, request.numbers);
    rehearsal.host.call = [this, numbers = request.numbers](int64_t call, std::span<void* const> operands) {
      try {
        perform(lowering_.calls[call], operands, numbers);
      } catch (const std::exception&) {
        throw codegen::RehearsalFailure();
      }
    };
    return rehearsal;
  }

  std::vector<Stamp> stamp_weights(std::span<const SlotMemory> memory) const {
    std::vector<Stamp> stamps(lowering_.arguments.size());
    Stamper stamper;
    for (const size_t argument : weights_) {
      const SlotMemory& slot = memory[lowering_.arguments[argument].position];
      const SlotBuffer& buffer = lowering_.slots[lowering_.arguments[argument].position];
      const std::span part(static_cast<const std::byte*>(buffer.start_in(data_of(slot.storage), slot.origin)),
                           buffer.bytes());
      stamps[argument] = stamper.stamp(*slot.storage.unsafeGetStorageImpl(), slot.holders, part);
    }
    summary_.reread_bytes->store(stamper.bytes_read(), std::memory_order_relaxed);
    return stamps;
  }

  c10::DataPtr allocate_result(size_t bytes) const override { return outputs_->allocate(bytes); }

  void execute(std::span<const SlotMemory> memory, std::vector<void*> arguments, Perform perform,
               HeadStart* head_start, AfterStep after_step) const override {
    runtime::Host host = libtorch_host();
    host.call = perform;
    const auto early_versions =
        head_start != nullptr ? head_start->release_weights() : std::vector<int64_t>();
    PreparedWeights::Copies weights;
    if (prepared_) weights = prepared_->provide([&] { return stamp_weights(memory); }, arguments, host);
    if (head_start != nullptr) {
      if (PreparedWeights::versions_of(weights) != early_versions) head_start->forget();
      return head_start->finish(arguments, host);
    }
    const ArenaPool::Loan arena = arenas_->lend();
    std::optional<StepTimer> timer;
    if (after_step) {
      // Other threads would be at the next step already.
      host.max_threads = 1;
      host.after_step = [&] { after_step(arguments, arena->reserve(0)); };
    } else {
      timer.emplace(steps_, summary_.best_times.get(), host);
    }
    if (!is_symbolic()) return runtime::execute(program_, arguments, *arena, host);
    runtime::execute(runtime::with_sizes(program_, ir::SizeScope::symbols()), arguments, *arena, host);
  }

  bool decodes_;
  runtime::Program program_;
  std::map<size_t, Loop> loops_;  ///< By op.

  std::shared_ptr<OutputPool> outputs_;
  HeadStart::Reach reach_;
  std::set<size_t> weights_;                   ///< The arguments that the preparation reads.
  std::unique_ptr<PreparedWeights> prepared_;  ///< Null if the program has no preparation.
};

}  // namespace

std::shared_ptr<Executable> compile_for_cpu(const CompileRequest& request) {
  return std::make_shared<CpuExecutable>(request);
}

}  // namespace braze::internal
