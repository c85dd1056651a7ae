#include <mlir/Dialect/Func/IR/FuncOps.h>

#include "ir/builder.h"
#include "ir/marks.h"
#include "passes/gpu/library_calls.h"

namespace braze::passes {
namespace {

using namespace ir;
using mlir::Value;
using runtime::cuda::Convolution;
using runtime::cuda::Real;

constexpr size_t kMaxSpatialDims = 3;

static_assert(static_cast<int>(ConvolutionResult::WeightGradient) ==
                  static_cast<int>(Convolution::Result::Weight) &&
              static_cast<int>(ConvolutionResult::Output) == static_cast<int>(Convolution::Result::Output));

/// A transposed convolution's output padding can give it a size that no convolution has.
bool has_usual_sizes(const Convolution& c) {
  const auto [input, weight, output] = std::array{as_sizes(c.input), as_sizes(c.weight), as_sizes(c.output)};
  for (size_t d = 0; d < c.stride.size(); ++d) {
    const Size room = input[d + 2] + (2 * c.padding[d]) - (c.dilation[d] * (weight[d + 2] - 1)) - 1;
    const Size usual = (room / c.stride[d]) + 1;
    if (room < 0 || output[d + 2] < usual || output[d + 2] > usual) return false;
  }
  return fit_libraries({product(input), product(weight), product(output)});
}

/// The argument that holds just these weights in this order, as it does for most with one tap. Images would
/// do as well, but they move from call to call, and a graph would have to be patched for that.
Value argument_holding(Value weights, const Dims& order, ContractOp user) {
  ReadOp read = lasting_read(weights, user);
  auto argument = read ? llvm::dyn_cast<mlir::BlockArgument>(read.getBuffer()) : nullptr;
  if (!argument ||
      user->getParentOfType<mlir::func::FuncOp>().getArgAttr(argument.getArgNumber(), kMisalignedAttribute))
    return nullptr;
  const Index dense(Linear{0, dense_strides(shape_of(weights), order)});
  return same_over(shape_of(weights), access_of(weights).address, dense) ? argument : nullptr;
}

}  // namespace

bool call_convolution(ContractOp op) {
  const auto attribute = op->getAttrOfType<mlir::DenseI64ArrayAttr>(kConvolutionAttribute);
  auto lhs = op.getLhs().getDefiningOp<ViewOp>();
  auto rhs = op.getRhs().getDefiningOp<ViewOp>();
  if (!attribute || !lhs || !rhs) return false;
  const llvm::ArrayRef<int64_t> settings = attribute;
  const int64_t rank = rank_of(lhs.getSource());
  if (rank < 3 || std::cmp_greater(rank - 2, kMaxSpatialDims) || std::ssize(settings) != 2 + (3 * (rank - 2)))
    return false;

  const Factors factors(lhs.getSource(), rhs.getSource());
  // Tensor cores want the channels last, but cuDNN has that layout only for these.
  Convolution call{static_cast<Convolution::Result>(settings[0]), factors.type,
                   rank <= 4 && factors.type != Real::Double, settings[1]};
  for (size_t i = 2; i < settings.size(); i += 3) {
    call.stride.push_back(settings[i]);
    call.padding.push_back(settings[i + 1]);
    call.dilation.push_back(settings[i + 2]);
  }
  // The result has a dim for the group, which the library's tensor has within the next.
  const int64_t group_dim = call.result == Convolution::Result::Weight ? 0 : 1;
  Shape shape = shape_of(op).vec();
  if (call.groups > 1) {
    shape[group_dim + 1] *= call.groups;
    shape.erase(shape.begin() + group_dim);
  }
  const auto result = static_cast<size_t>(call.result);
  constexpr std::array<std::array<size_t, 2>, 3> kRoles = {{{2, 1}, {0, 2}, {0, 1}}};
  const std::array shapes = {&call.input, &call.weight, &call.output};
  *shapes.at(result) = as_words(shape).vec();
  for (const auto [role, value] : llvm::zip(kRoles.at(result), factors.values))
    *shapes.at(role) = as_words(shape_of(value)).vec();
  if (!has_usual_sizes(call)) return false;

  mlir::OpBuilder builder(op);
  Dims order = sequence(rank);
  if (call.channels_last) move_inward(order, 1);
  std::array<Value, 3> buffers;
  for (const auto [role, value] : llvm::zip(kRoles.at(result), factors.values)) {
    if (role == static_cast<size_t>(Convolution::Result::Weight))
      buffers.at(role) = argument_holding(value, order, op);
    if (buffers.at(role)) continue;
    buffers.at(role) = materialize(builder, value, order).getBuffer();
    buffers.at(role).getDefiningOp<AllocOp>().setPrepared(is_steady(value));
  }
  const mlir::Type stored = element_of(factors.values[0]);
  buffers.at(result) = create_alloc(builder, op.getLoc(), stored, size_of(op));
  create_library_call(builder, op.getLoc(), "convolution", buffers, static_cast<int64_t>(result),
                      encode(call));

  Shape strides = dense_strides(shape, order);
  if (call.groups > 1)
    strides.insert(strides.begin() + group_dim, strides[group_dim] * shape_of(op)[group_dim + 1]);
  Value value =
      ReadOp::create(builder, op.getLoc(), tensor_type(shape_of(op), stored), buffers.at(result), 0, strides);
  pass_mark(op, value.getDefiningOp());
  if (factors.widening) value = create_map(builder, op.getLoc(), *factors.widening, value);
  op.replaceAllUsesWith(value);
  op.erase();
  return true;
}

}  // namespace braze::passes
