#include "codegen/step_summary.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringExtras.h>

#include "codegen/body.h"
#include "ir/builder.h"

namespace braze::codegen {
namespace {

void for_each_origin(mlir::Location location, llvm::function_ref<void(Part, llvm::StringRef)> visit) {
  location->walk([&](mlir::Location inner) {
    if (auto name = llvm::dyn_cast<mlir::NameLoc>(inner)) {
      const auto [part, op] = name.getName().strref().split(' ');
      const size_t number = llvm::find(kPartNames, part) - kPartNames.begin();
      if (number < kPartNames.size()) visit(static_cast<Part>(number), op);
    }
    return mlir::WalkResult::advance();
  });
}

std::string loops_of(Body body) {
  const char* loops = body.reductions.empty() ? "elementwise" : "reduction";
  if (!body.reductions.empty() && body.reductions.front().getStream()) loops = "stream";
  if (body.attention) loops = "attention";
  const char* kind = body.contraction ? "contraction" : loops;
  std::erase(body.domain, 1);
  std::string text;
  llvm::raw_string_ostream out(text);
  out << (body.kernel.getConditional() ? "conditional " : "") << (body.move ? "move" : kind) << " [";
  llvm::interleave(
      body.domain, out,
      [&](ir::Size size) { out << (size.is_constant() ? size.text() : "{" + size.text() + "}"); }, "x");
  out << "]";
  return text;
}

void add_work(ir::KernelOp kernel, StepSummary& step) {
  if (kernel.getConditional()) return;
  const Body body(kernel);
  const int64_t blocks = kernel.getBand() ? ir::product(ir::as_sizes(kernel.getCountsAttr())).current() : 1;
  const auto count = [&](double& total, ir::Size amount) {
    total += static_cast<double>(blocks * amount.current());
  };
  const auto count_bytes = [&](Value value, const ir::Interval& extent) {
    count(step.bytes,
          std::min(ir::size_of(value).current(), extent.high.current() - extent.low.current() + 1) *
              ir::bytes_of(ir::element_of(value)));
  };
  for (const Transfer& moved : body.moved)
    count(step.bytes, ir::product(body.domain) * ir::bytes_of(ir::element_of(moved.buffer)));
  for (mlir::Operation& op : *kernel.getBody()) {
    if (auto read = llvm::dyn_cast<ir::ReadOp>(op)) count_bytes(read, ir::extent_of(read));
    if (auto write = llvm::dyn_cast<ir::WriteOp>(op)) count_bytes(write.getValue(), ir::extent_of(write));
    if (llvm::isa<ir::ContractOp>(op)) count(step.flops, 2 * ir::size_of(op.getOperand(0)));
    if (auto attention = llvm::dyn_cast<ir::AttentionOp>(op))
      count(step.flops,
            (attention.is_backward() ? 5 : 2) * (attention.getCausal() ? 1 : 2) * ir::product(body.domain));
    if (llvm::isa<ir::ReduceOp>(op)) count(step.flops, ir::size_of(op.getOperand(0)));
    if (auto map = llvm::dyn_cast<ir::MapOp>(op);
        map && ir::element_of(map).isFloat() && !ir::is_uniform(map))
      count(step.flops, ir::size_of(map) * (map.getKind() == ir::MapKind::Fma ? 2 : 1));
  }
}

StepSummary summarize(mlir::Operation* source, bool counts_work) {
  StepSummary step{.name = "call", .origin = ir::origin_number(source)};
  const auto members = ir::step_from(source);
  if (auto call = llvm::dyn_cast<ir::CallOp>(source);
      call &&
      (call->hasAttr(ir::kSettingsAttribute) || call.getCallee() == llvm::StringRef(ir::kAttentionCallee)))
    step.name = "library " + call.getCallee().str();
  if (auto kernel = llvm::dyn_cast<ir::KernelOp>(source)) {
    step.name = loops_of(Body(kernel));
    if (kernel.getBand() && llvm::all_of(llvm::drop_begin(members), ir::continues_band)) {
      step.name = "band (" + std::to_string(members.size()) + " kernels, " +
                  ir::product(ir::as_sizes(kernel.getCountsAttr())).text() + " blocks) from " + step.name;
    } else if (members.size() > 1) {
      step.name = "launch (" + std::to_string(members.size()) + " kernels) from " + step.name;
    }
  }
  llvm::SmallSetVector<llvm::StringRef, 8> ops;
  std::optional<Part> contracts_in;
  for (mlir::Operation* member : members) {
    for_each_origin(member->getLoc(), [&](Part part, llvm::StringRef op) {
      ops.insert(op);
      step.part = std::max(step.part, part);
    });
    for (mlir::OpOperand& use : member->getOpOperands()) {
      auto argument = llvm::dyn_cast<mlir::BlockArgument>(use.get());
      if (argument && ir::may_write(member, use.getOperandNumber()))
        step.written.push_back(argument.getArgNumber());
    }
    member->walk([&](ir::ContractOp op) {
      for_each_origin(op.getLoc(), [&](Part part, llvm::StringRef) { contracts_in = part; });
    });
    if (auto kernel = llvm::dyn_cast<ir::KernelOp>(member); kernel && counts_work) add_work(kernel, step);
  }
  step.ops = {ops.begin(), ops.end()};
  step.part = contracts_in.value_or(step.part);
  return step;
}

}  // namespace

std::string StepSummary::text() const {
  const auto short_name = [](llvm::StringRef op) { return op.rsplit(':').second; };
  return ops.empty() ? name : name + " of " + llvm::join(llvm::map_range(ops, short_name), ", ");
}

std::vector<StepSummary> summarize_steps(const std::vector<mlir::Operation*>& sources) {
  std::vector<StepSummary> steps;
  steps.reserve(sources.size());
  for (size_t i = 0; i < sources.size(); ++i)
    steps.push_back(summarize(sources[i], i == 0 || sources[i] != sources[i - 1]));
  return steps;
}

}  // namespace braze::codegen
