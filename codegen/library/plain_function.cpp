#include "codegen/library/plain_function.h"

#include "ir/access.h"

namespace braze::codegen {
namespace {

using mlir::Value;
using runtime::Source;

constexpr double kMaxElements = 0x1p37;

int32_t dtype_of(mlir::Type element) {
  std::string name;
  llvm::raw_string_ostream(name) << element;
  const auto* found = llvm::find(runtime::kTypeNames, name == "i1" ? "bool" : name);
  if (found == runtime::kTypeNames.end() || name == "bf16" || name == "f16")
    throw std::runtime_error("a graph cannot take or return " + name + ". Use i1 to i64, f32 or f64.");
  return static_cast<int32_t>(found - runtime::kTypeNames.begin());
}

void require_usable(mlir::Type type) {
  const auto shaped = llvm::dyn_cast<mlir::ShapedType>(type);
  double elements = shaped && shaped.hasStaticShape() ? 1 : 0;
  for (int64_t dim = 0; elements > 0 && dim < shaped.getRank(); ++dim)
    elements *= static_cast<double>(shaped.getDimSize(dim));
  if (elements == 0 || elements > kMaxElements ||
      !llvm::isa<mlir::RankedTensorType, mlir::MemRefType>(type)) {
    throw std::runtime_error(
        "a graph takes and returns only tensors and buffers of a static size, of 1 to 2^37 elements. "
        "Change its signature.");
  }
  dtype_of(shaped.getElementType());
}

/// Whether the first use of the buffer overwrites all of it.
bool is_filled_first(Value buffer) {
  const auto users = buffer.getUsers();
  const auto first = llvm::min_element(users, [](auto* a, auto* b) { return a->isBeforeInBlock(b); });
  auto write = llvm::dyn_cast<ir::WriteOp>(*first);
  return write && ir::size_of(write.getValue()) == ir::size_of(buffer) &&
         ir::nested_dims(ir::shape_of(write.getValue()), ir::placement_of(write));
}

class Wrapper {
 public:
  Wrapper(mlir::Block& body, runtime::Interface& interface) : body_(body), interface_(interface) {}

  Value add(Source::Kind kind, Value like) {
    const bool is_input = kind == Source::Kind::Input;
    std::vector<runtime::TensorType>& tensors = is_input ? interface_.inputs : interface_.outputs;
    interface_.arguments.push_back({kind, std::ssize(tensors)});
    tensors.push_back({(is_input ? "input_" : "output_") + std::to_string(tensors.size()),
                       dtype_of(ir::element_of(like)), ir::pinned(ir::shape_of(like))});
    return body_.addArgument(mlir::MemRefType::get({ir::size_of(like).pinned()}, ir::element_of(like)),
                             like.getLoc());
  }

  Value read_input(Value like) {
    auto builder = mlir::OpBuilder::atBlockBegin(&body_);
    const auto type = ir::tensor_type(ir::shape_of(like), ir::element_of(like));
    return ir::ReadOp::create(builder, like.getLoc(), type, add(Source::Kind::Input, like), 0,
                              ir::dense_strides(ir::shape_of(like)));
  }

  static void write(mlir::OpBuilder builder, Value value, Value buffer) {
    ir::WriteOp::create(builder, value.getLoc(), value, buffer, 0, ir::dense_strides(ir::shape_of(value)));
  }

 private:
  mlir::Block& body_;
  runtime::Interface& interface_;
};

}  // namespace

bool is_written(Value buffer) {
  return llvm::any_of(buffer.getUses(), [](mlir::OpOperand& use) {
    mlir::Operation* user = use.getOwner();
    return llvm::isa<ir::CallOp, ir::KernelOp>(user) ? ir::may_write(user, use.getOperandNumber())
                                                     : llvm::isa<ir::WriteOp>(user);
  });
}

void derive_interface(mlir::func::FuncOp function, Package& package) {
  llvm::for_each(function.getArgumentTypes(), require_usable);
  llvm::for_each(function.getResultTypes(), require_usable);
  if (llvm::any_of(function.getResultTypes(), llvm::IsaPred<mlir::MemRefType>))
    throw std::runtime_error("a graph cannot return a buffer. Return what is read from it.");
  mlir::Block& body = function.front();
  Wrapper wrapper(body, package.interface);
  const auto arguments = llvm::to_vector(body.getArguments());
  for (Value argument : arguments) {
    if (llvm::isa<mlir::TensorType>(argument.getType())) {
      argument.replaceAllUsesWith(wrapper.read_input(argument));
    } else if (!is_written(argument)) {
      argument.replaceAllUsesWith(wrapper.add(Source::Kind::Input, argument));
    } else {
      const Value first = is_filled_first(argument) ? nullptr : wrapper.read_input(argument);
      const Value output = wrapper.add(Source::Kind::Output, argument);
      argument.replaceAllUsesWith(output);
      if (first) Wrapper::write(mlir::OpBuilder(first.getDefiningOp()->getNextNode()), first, output);
    }
  }
  mlir::Operation* end = body.getTerminator();
  for (const Value result : end->getOperands())
    Wrapper::write(mlir::OpBuilder(end), result, wrapper.add(Source::Kind::Output, result));
  end->setOperands({});
  body.eraseArguments(0, arguments.size());
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  function.setType(mlir::FunctionType::get(function.getContext(), body.getArgumentTypes(), {}));
}

}  // namespace braze::codegen
