// Matmuls on the integer weights of quantised models.
#include <ATen/Version.h>

#include "frontend/lowering/matmul.h"

namespace braze::internal {
namespace {

void require_terms_on_cpu(const Op& op) {
  require(!op.is_on_gpu(), "it is generated only for the processor");
  require(op.shape(0).back() != 0, "it has no terms to sum");
}

Value integer_product(Op& op) {
  require_terms_on_cpu(op);

  const Shape loops = {op.shape(0)[0], op.shape(1)[1], op.shape(0)[1]};
  return contract(view(op.value(0), loops, ir::dims_map(Dims{0, 2})),
                  view(op.value(1), loops, ir::dims_map(Dims{2, 1})),
                  {.result_rank = 2, .rhs_channel = 1, .lhs_channel = 0});
}

/// With a scale for each row of the weight.
Value times_int8(Op& op) {
  require_terms_on_cpu(op);
  return matmul(op.value(0), transposed(op.value(1, Element::F32))) * op.value(2);
}

/// LibTorch packs the columns in blocks that suit its own kernel, with those of the second half of a block in
/// the high bits of the first half's bytes. Zero if it has another way.
int64_t columns_of_int4_block() {
  static const std::string kCapability = at::get_cpu_capability();
  if (kCapability == "AVX512") return 64;
  return kCapability == "AVX2" ? 32 : 0;
}

/// With a scale and a zero point for each group of terms in each column.
Value times_int4(Op& op) {
  require_terms_on_cpu(op);
  const int64_t block = columns_of_int4_block();
  const int64_t group = op.integer(2);
  const int64_t columns = fixed(op.shape(1)[0]);
  const int64_t terms = fixed(op.shape(0)[1]);
  require(block > 0 && columns % block == 0 && terms % group == 0,
          "its weight is packed in a way that is not generated");
  const int64_t blocks = columns / block;
  const int64_t groups = terms / group;
  const int64_t half = block / 2;

  // These dims are: block, group, term, half of the block, column.
  const Shape shape = {blocks, groups, group, 2, half};
  TensorRef packed = op.tensors(1).front();
  packed.sizes = {blocks, groups, group, half};
  packed.placement.steps = ir::dense_strides(packed.sizes);
  const Value bytes = view(op.read(packed), shape, ir::dims_map(Dims{0, 1, 2, 4}));
  const Value levels = ir::map("shr", {bytes, op.graph().iota(Element::I32, shape, Index::dim(3) * 4)}) & 0xF;
  const auto of_group = [&](int64_t part) {
    return view(op.value(3), shape,
                {Index::dim(1), Index::dim(0) * block + Index::dim(3) * half + Index::dim(4), part});
  };
  const Value weight = fma(cast(levels - 8, Element::F32), of_group(0), of_group(1));

  const Shape loops = {op.shape(0)[0], blocks, 2, half, groups, group};
  const Value rows = view(op.value(0), loops, {Index::dim(0), Index::dim(4) * group + Index::dim(5)});
  return reshape(contract(rows, view(weight, loops, ir::dims_map(Dims{1, 4, 5, 2, 3})),
                          {.result_rank = 4, .rhs_channel = 3, .lhs_channel = 0}),
                 op.result().sizes);
}

constexpr Rule kRules[] = {
    {"_int_mm", integer_product},
    {"_weight_int8pack_mm", times_int8},
    {"_weight_int4pack_mm_for_cpu", times_int4},
};

}  // namespace

Rules quantized_rules() { return kRules; }

}  // namespace braze::internal
