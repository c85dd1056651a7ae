#include "runtime/cuda/catalog.h"

#include <stdexcept>

#include "runtime/cuda/library_calls.h"

namespace braze::runtime::cuda {
namespace {

// Without tuning, algorithms after the first only stand by, and are worth no more memory than this.
constexpr size_t kSpareWorkspaceBytes = 32 << 20;
constexpr size_t kTunedEngines = 8;
constexpr size_t kMaxLibraryPlans = 8192;
constexpr int64_t kChannelsOfTensorCores = 8;

/// Eager's forward pass over so few channels is exact, even where TF32 is allowed. Rounding there would move
/// the kinks of the activations, which costs the gradients a further digit or two.
bool is_thin_forward_pass(const Convolution& convolution) {
  return convolution.result == Convolution::Result::Output &&
         convolution.weight[1] % kChannelsOfTensorCores != 0;
}

}  // namespace

Catalog::Catalog(const Program& program, Device& device)
    : device_(device), precision_(program.precision), tunes_(program.tunes) {
  if (!program.ptx.empty())
    module_ = make_owned(driver().cuModuleUnload, driver().cuModuleLoadData, program.ptx.c_str());
}

std::vector<Action> Catalog::list_convolutions(const Convolution& convolution, cudnnHandle_t handle) const {
  Precision precision = precision_;
  if (is_thin_forward_pass(convolution)) precision.tf32_convolutions = false;
  std::vector<Action> actions;
  try {
    actions =
        plan_engines(convolution, precision, handle, device_.architecture(), tunes_ ? kTunedEngines : 1);
  } catch (const std::runtime_error&) {
    return plan_convolution(convolution, precision, handle);
  }
  try {
    for (const Action& legacy : plan_convolution(convolution, precision, handle))
      actions.emplace_back(legacy).stands_by = true;
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the engines will have to do.
  }
  return actions;
}

std::vector<Action> Catalog::list_algorithms(const Step& step) {
  if (step.kind == Step::Kind::Matmul)
    return plan_matmul(decode<Matmul>(step.settings), step.operands, precision_,
                       device_.blas_handle(step.runs_beside));
  return list_convolutions(decode<Convolution>(step.settings), device_.dnn_handle(step.runs_beside));
}

std::shared_ptr<Plan> Catalog::plan_for(const Step& step) {
  Plan plan;
  if (!step.calls_library()) {
    if (step.calls_host()) plan.ways = {{{.host_call = step.settings.front()}}};
    for (const std::vector<Launch>& launches : step.ways) {
      std::vector<Action>& way = plan.ways.emplace_back();
      for (const auto& [kernel, blocks] : launches) {
        if (blocks == 0) continue;
        way.push_back({.blocks = static_cast<unsigned>(blocks)});
        driver().cuModuleGetFunction(&way.back().kernel, module_.get(), kernel.c_str());
      }
    }
    plan.first_working = 0;
    return std::make_shared<Plan>(std::move(plan));
  }

  std::vector<int64_t> key = step.settings;
  key.insert(key.end(), {static_cast<int64_t>(step.kind), step.runs_beside ? 1 : 0});
  for (const Operand& operand : step.operands) key.push_back(operand.alignment);
  if (const auto known = library_plans_.find(key); known != library_plans_.end()) return known->second;
  const std::vector<Action> algorithms = list_algorithms(step);
  const size_t room = std::max(algorithms.front().workspace_bytes, kSpareWorkspaceBytes);
  for (const Action& algorithm : algorithms) {
    if ((tunes_ && !algorithm.stands_by) || algorithm.workspace_bytes <= room)
      plan.ways.push_back({algorithm});
  }
  if (library_plans_.size() == kMaxLibraryPlans) library_plans_.clear();
  return library_plans_[key] = std::make_shared<Plan>(std::move(plan));
}

}  // namespace braze::runtime::cuda
