#pragma once

#include <stdexcept>

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/BuiltinOps.h>

#include "ir/builder.h"
#include "ir/ops.h"

// What the source files of the builder share.
namespace braze::ir {

struct Graph::State {
  // Threading is off while passes run; the code generator turns it on for its own threads.
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OpBuilder builder{&context};
  mlir::Location origin = builder.getUnknownLoc();
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::func::FuncOp function;
  llvm::SmallVector<mlir::DictionaryAttr> argument_attributes;
  /// Where the values lie that have been read from buffers.
  llvm::DenseMap<void*, std::pair<Buffer, Linear>> reads;
};

inline Value wrap(Graph& graph, mlir::Value value) { return {&graph, value.getAsOpaquePointer()}; }
inline mlir::Value unwrap(const Value& value) {
  if (!value) throw std::invalid_argument("an operand is undefined");
  return mlir::Value::getFromOpaquePointer(value.handle());
}
inline mlir::Value unwrap(Buffer buffer) { return mlir::Value::getFromOpaquePointer(buffer.handle); }

}  // namespace braze::ir
