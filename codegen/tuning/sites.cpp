#include "codegen/tuning/sites.h"

#include <llvm/ADT/StringMap.h>

#include "ir/access.h"

namespace braze::codegen {
namespace {

std::string describe(ir::ContractOp op) {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << op.getLhs().getType() << op.getType() << op.getChannelsAttr();
  for (const mlir::Value operand : op->getOperands()) {
    std::vector<ir::Linear> forms;
    ir::access_of(operand).list_forms(forms);
    out << (ir::is_steady(operand) ? " steady " : " ");
    for (const ir::Linear& form : forms) llvm::interleaveComma(ir::current(form.steps), out << '/');
  }
  return text;
}

std::optional<size_t> site_in(mlir::Location location) {
  auto marked = location->findInstanceOf<mlir::FusedLocWith<mlir::IntegerAttr>>();
  return marked ? std::optional<size_t>(marked.getMetadata().getInt()) : std::nullopt;
}

}  // namespace

Sites::Sites(mlir::func::FuncOp function) {
  mlir::Builder builder(function.getContext());
  llvm::StringMap<int64_t> numbers;
  for (ir::ContractOp op : function.getOps<ir::ContractOp>()) {
    const auto [entry, is_new] = numbers.try_emplace(describe(op), numbers.size());
    if (is_new) {
      is_convolution_.push_back(op.getBatchAttr() != nullptr);
      key_ += entry->getKey().str() + '\n';
    }
    op->setLoc(builder.getFusedLoc(op.getLoc(), builder.getI64IntegerAttr(entry->second)));
  }
}

void Sites::apply(const Choices& choices, mlir::func::FuncOp function) {
  for (ir::ContractOp op : function.getOps<ir::ContractOp>()) {
    const std::optional<size_t> site = site_in(op.getLoc());
    // Without knobs, the kernel is the same as in the other modes.
    if (site && choices[*site] != ir::Knobs{}) op.setKnobs(llvm::ArrayRef(choices[*site]));
  }
}

std::set<size_t> Sites::of(mlir::Operation* step) {
  std::set<size_t> sites;
  for (mlir::Operation* member : ir::step_from(step)) {
    mlir::Location location = member->getLoc();
    member->walk([&](ir::ContractOp op) { location = op.getLoc(); });
    if (const std::optional<size_t> site = site_in(location)) sites.insert(*site);
  }
  return sites;
}

}  // namespace braze::codegen
