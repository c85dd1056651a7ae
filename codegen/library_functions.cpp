#include "codegen/library_functions.h"

#include <dlfcn.h>

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

#include "ir/ops.h"

namespace braze::codegen {
namespace {

namespace LLVM = mlir::LLVM;
namespace vector = mlir::vector;

Value call(Emitter& emit, const std::string& symbol, const Values& inputs) {
  mlir::ModuleOp module = emit.module();
  auto function = module.lookupSymbol<LLVM::LLVMFuncOp>(symbol);
  if (!function) {
    const mlir::OpBuilder::InsertionGuard guard(emit);
    emit.setInsertionPointToStart(module.getBody());
    const llvm::SmallVector<mlir::Type> types(inputs.size(), inputs.front().getType());
    function = emit.make<LLVM::LLVMFuncOp>(symbol, LLVM::LLVMFunctionType::get(types.front(), types));
  }
  return emit.make<LLVM::CallOp>(function, inputs).getResult();
}

/// The name that x86's vector ABI gives to a variant, if libmvec has it.
std::optional<std::string> vector_symbol(const std::string& symbol, mlir::VectorType type, size_t arity) {
  const int64_t bytes = type.getNumElements() * ir::bytes_of(type.getElementType());
  const llvm::SmallDenseMap<int64_t, char> letters = {{16, 'b'}, {32, 'd'}, {64, 'e'}};
  if (!letters.contains(bytes) || !load_vector_library()) return std::nullopt;
  const std::string name = std::string("_ZGV") + letters.at(bytes) + "N" +
                           std::to_string(type.getNumElements()) + std::string(arity, 'v') + "_" + symbol;
  return dlsym(RTLD_DEFAULT, name.c_str()) != nullptr ? std::optional(name) : std::nullopt;
}

Value call_on_halves(Emitter& emit, const Values& inputs, llvm::function_ref<Value(const Values&)> function) {
  const int64_t lanes = ir::size_of(inputs.front()).pinned();
  const auto half = [&](int64_t first) {
    return function(llvm::map_to_vector(inputs, [&](Value input) -> Value {
      return emit.make<vector::ShuffleOp>(input, input,
                                          llvm::to_vector(llvm::seq(first, first + (lanes / 2))));
    }));
  };
  const Value low = half(0);
  return emit.make<vector::ShuffleOp>(low, half(lanes / 2), ir::sequence(lanes));
}

}  // namespace

bool load_vector_library() {
  static const bool loaded = dlopen("libmvec.so.1", RTLD_NOW | RTLD_GLOBAL) != nullptr;
  return loaded;
}

Value call_library(Emitter& emit, llvm::StringRef name, const Values& inputs) {
  const std::string symbol = (emit.calls_libdevice() ? "__nv_" : "") + name.str() +
                             (mlir::getElementTypeOrSelf(inputs.front()).isF32() ? "f" : "");
  const auto type = llvm::dyn_cast<mlir::VectorType>(inputs.front().getType());
  if (!type) return call(emit, symbol, inputs);
  if (type.getNumElements() * ir::bytes_of(type.getElementType()) > emit.vector_bytes())
    return call_on_halves(emit, inputs, [&](const Values& half) { return call_library(emit, name, half); });
  if (const auto variant = emit.calls_libdevice() ? std::nullopt : vector_symbol(symbol, type, inputs.size()))
    return call(emit, *variant, inputs);
  Values results;
  for (int64_t lane = 0; lane < type.getNumElements(); ++lane) {
    results.push_back(call(emit, symbol, llvm::map_to_vector(inputs, [&](Value input) -> Value {
                             return emit.make<vector::ExtractOp>(input, lane);
                           })));
  }
  return emit.make<vector::FromElementsOp>(type, results);
}

}  // namespace braze::codegen
