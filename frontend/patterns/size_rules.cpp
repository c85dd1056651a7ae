#include "frontend/patterns/size_rules.h"

#include "frontend/lowering/op.h"
#include "frontend/record/scan.h"

namespace braze::internal {
namespace {

/// One op whose arguments have symbolic sizes. Its rule throws std::invalid_argument if it does not apply.
class Call {
 public:
  explicit Call(const RecordedOp& op) : op_(op) {}

  const RecordedOp& op() const { return op_; }
  const Item& item(size_t position) const { return op_.arguments.at(position); }
  bool is_tensor(size_t position) const { return item(position).kind == Item::Kind::Tensor; }
  const Shape& shape(size_t position) const { return item(position).tensors.at(0).sizes; }
  Size size(size_t position) const {
    require(item(position).constant.isInt(), "it is no integer");
    return item(position).sizes.empty() ? item(position).constant.toInt() : item(position).sizes.front();
  }
  int64_t integer(size_t position) const { return fixed(size(position)); }
  bool flag(size_t position) const { return item(position).constant.toBool(); }
  Dims integers(size_t position) const { return item(position).constant.toIntVector(); }
  /// Of a list that may have one entry for all.
  int64_t entry(size_t position, size_t number) const {
    const Dims list = integers(position);
    return list.at(list.size() == 1 ? 0 : number);
  }
  size_t dim(size_t position) const { return c10::maybe_wrap_dim(integer(position), std::ssize(shape(0))); }

 private:
  const RecordedOp& op_;
};

Shape copies(const Call& /*call*/) { return {}; }

/// From `first` on, the arguments are: stride, padding, dilation, transposed, output padding.
Shape convolved(const Call& call, size_t input, size_t first) {
  const Shape& image = call.shape(input);
  const Shape& weight = call.shape(input + 1);
  require(image.size() == weight.size() && ir::are_constant(weight) && image[1].is_constant(),
          "its channels change");
  // LibTorch picks a kernel by size, and not all of them keep a volume's channels last.
  for (const size_t position : {input, input + 1})
    require(image.size() < 5 || call.item(position).tensors[0].placement.steps.back() == 1,
            "its layout may change");
  const bool is_transposed = call.flag(first + 3);
  Shape sizes = {weight[1] * call.integer(first + 5)};
  for (size_t d = 0; d + 2 < image.size(); ++d) {
    const int64_t stride = call.entry(first, d);
    const Size reach = (call.entry(first + 2, d) * (weight[d + 2] - 1)) + 1 - (2 * call.entry(first + 1, d));
    sizes.push_back(is_transposed ? ((image[d + 2] - 1) * stride) + reach + call.entry(first + 4, d)
                                  : ((image[d + 2] - reach) / stride) + 1);
  }
  return sizes;
}

/// After the input come: size, stride, padding, a dilation if it takes the largest, and ceil_mode.
template <size_t Rank, bool IsMax, size_t Input = 0>
Shape pooled(const Call& call) {
  const ir::Sizes plane = ir::Sizes(call.shape(Input)).last(Rank);
  Shape sizes;
  for (size_t d = 0; d < Rank; ++d) {
    const int64_t stride = call.entry(Input + (call.integers(Input + 2).empty() ? 1 : 2), d);
    const int64_t padding = call.entry(Input + 3, d);
    const int64_t window = ((call.entry(Input + 1, d) - 1) * (IsMax ? call.entry(Input + 4, d) : 1)) + 1;
    require(IsMax || Rank == 2 || plane[d] >= window, "its input is too small");
    const Size room = plane[d] + (2 * padding) - window;
    // A last window must start before the padding does.
    sizes.push_back(call.flag(Input + (IsMax ? 5 : 4))
                        ? smaller(ceil_div(room, stride) + 1, ceil_div(plane[d] + padding, stride))
                        : (room / stride) + 1);
  }
  return sizes;
}

template <bool Reflects, size_t Input = 0>
Shape padded(const Call& call) {
  const Dims padding = call.integers(Input + 1);
  Shape sizes;
  for (size_t d = 0; 2 * d < padding.size(); ++d) {
    const Size size = call.shape(Input).rbegin()[static_cast<int64_t>(d)];
    require(!Reflects || size > std::max(padding[2 * d], padding[(2 * d) + 1]), "its input is too small");
    sizes.push_back(size + padding[2 * d] + padding[(2 * d) + 1]);
  }
  return sizes;
}

Shape concatenation(const Call& call) {
  const std::vector<TensorRef>& pieces = call.item(0).tensors;
  const size_t rank =
      std::ranges::max(pieces, {}, [](const TensorRef& t) { return t.sizes.size(); }).sizes.size();
  const int64_t dim = c10::maybe_wrap_dim(call.integer(1), static_cast<int64_t>(rank));
  Size total;
  for (const TensorRef& piece : pieces) total += piece.sizes.size() == rank ? piece.sizes[dim] : 0;
  return {total};
}

Shape repeated(const Call& call) {
  Shape sizes = call.item(1).sizes;
  auto size = sizes.end() - std::ssize(call.shape(0));
  for (const Size given : call.shape(0)) *size++ *= given;
  return sizes;
}

Shape counted(const Call& call) {
  const std::vector<c10::Argument>& schema = call.op().info->handle.schema().arguments();
  if (schema.front().name() == "end") return {call.size(0)};
  const int64_t step = schema[2].name() == "step" ? call.integer(2) : 1;
  const Size distance = (call.size(1) - call.size(0)) * (step < 0 ? -1 : 1);
  require(distance >= 0, "it runs the wrong way");
  return {ceil_div(distance, std::abs(step))};
}

/// The indices may be smaller than the tensor, and than a source that follows them.
Shape pointed_at(const Call& call) {
  const Shape& indices = call.shape(2);
  const bool has_source = call.op().arguments.size() > 3 && call.is_tensor(3);
  for (size_t d = 0; d < indices.size() && ir::product(indices) != 0; ++d) {
    require(d == call.dim(1) || indices[d] <= 1 || indices[d] <= call.shape(0).at(d),
            "it has too many indices");
    require(!has_source || indices[d] <= 1 || indices[d] <= call.shape(3).at(d), "it has too many indices");
  }
  return {};
}

Shape best_few(const Call& call) {
  require(call.size(1) >= 0 && call.size(1) <= call.shape(0).at(call.dim(2)), "it has too few elements");
  return {};
}

Shape divided(Size size, int64_t divisor) {
  require(size % divisor <= 0, "it does not divide");
  return {size / divisor};
}

Shape shuffled(const Call& call, bool undoes) {
  const int64_t factor = call.integer(1);
  const ir::Sizes image = ir::Sizes(call.shape(0)).last(3);
  if (!undoes) return {divided(image[0], factor * factor)[0], image[1] * factor, image[2] * factor};
  return {image[0] * factor * factor, divided(image[1], factor)[0], divided(image[2], factor)[0]};
}

/// From `first` on, the arguments are the numbers of samples, channels, pixels and groups.
Shape in_groups(const Call& call, size_t first) {
  divided(call.size(first + 1), call.integer(first + 3));
  return {ir::product(ir::Sizes(call.shape(0)).subspan(2)), call.size(first + 3)};
}

/// Of the query and the key, or of a gradient and those.
template <size_t Query>
Shape attended(const Call& call) {
  const Size heads = call.shape(Query).at(1);
  require(heads == call.shape(Query + 1).at(1) || are_constant(heads, call.shape(Query + 1)[1]),
          "its groups change");
  return {};
}

/// The efficient kernel pads its logarithms, and flash attention returns a state of two words.
Shape attended_on_gpu(const Call& call) {
  constexpr int64_t kPadding = 32;
  attended<0>(call);
  return {2, call.op().info->name.find("efficient") != std::string::npos
                 ? round_up(call.shape(0).at(2), kPadding)
                 : 0};
}

Shape scanned(const Call& call) {
  return {scan::note_count(static_cast<scan::Cell>(call.integer(scan::kCell))) *
          fixed(call.shape(scan::kState)[1])};
}

struct SizeRule {
  std::string_view ops;  ///< Without overloads or a final underscore, each between spaces.
  Shape (*derive)(const Call&);
};

// clang-format off
constexpr SizeRule kRules[] = {
    {" _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d _adaptive_avg_pool3d_backward "
     "_index_put_impl _logcumsumexp _unsafe_index _upsample_nearest_exact1d _upsample_nearest_exact1d_backward "
     "_upsample_nearest_exact2d _upsample_nearest_exact2d_backward _upsample_bilinear2d_aa argsort bucketize "
     "cummax cummin embedding embedding_dense_backward eye flip grid_sampler_2d grid_sampler_2d_backward index index_add "
     "index_copy index_fill index_put index_select isin logcumsumexp median roll searchsorted sort take tril triu "
     "native_dropout "
     "upsample_bicubic2d upsample_bicubic2d_backward upsample_bilinear2d upsample_bilinear2d_backward "
     "upsample_linear1d upsample_linear1d_backward upsample_nearest1d upsample_nearest1d_backward upsample_nearest2d "
     "upsample_nearest2d_backward upsample_nearest3d upsample_nearest3d_backward upsample_trilinear3d "
     "upsample_trilinear3d_backward adaptive_max_pool2d_backward adaptive_max_pool3d_backward _cdist_forward ", copies},
    {" convolution _convolution ", [](const Call& call) { return convolved(call, 0, 3); }},
    {" convolution_backward ", [](const Call& call) { return convolved(call, 1, 4); }},
    {" max_pool2d_with_indices ", pooled<2, true>},
    {" max_pool3d_with_indices ", pooled<3, true>},
    {" max_pool2d_with_indices_backward ", pooled<2, true, 1>},
    {" max_pool3d_with_indices_backward ", pooled<3, true, 1>},
    {" avg_pool2d ", pooled<2, false>},
    {" avg_pool3d ", pooled<3, false>},
    {" avg_pool2d_backward ", pooled<2, false, 1>},
    {" avg_pool3d_backward ", pooled<3, false, 1>},
    {" adaptive_max_pool2d adaptive_max_pool3d ", [](const Call& call) { return ir::to_shape(call.integers(1)); }},
    {" reflection_pad1d reflection_pad2d reflection_pad3d ", padded<true>},
    {" reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward ", padded<true, 1>},
    {" replication_pad1d replication_pad2d replication_pad3d ", padded<false>},
    {" replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward ", padded<false, 1>},
    {" cat ", concatenation},
    {" repeat ", repeated},
    {" arange ", counted},
    {" gather scatter scatter_add scatter_reduce ", pointed_at},
    {" topk ", best_few},
    {" glu ", [](const Call& call) { return divided(call.shape(0).at(call.dim(1)), 2); }},
    {" glu_backward ", [](const Call& call) { return divided(call.shape(1).at(call.dim(2)), 2); }},
    {" pixel_shuffle ", [](const Call& call) { return shuffled(call, false); }},
    {" pixel_unshuffle ", [](const Call& call) { return shuffled(call, true); }},
    {" native_group_norm ", [](const Call& call) { return in_groups(call, 3); }},
    {" native_group_norm_backward ", [](const Call& call) { return in_groups(call, 5); }},
    {" linalg_cross ", [](const Call&) { return Shape{3}; }},
    {" _scaled_dot_product_flash_attention_for_cpu ", attended<0>},
    {" _scaled_dot_product_cudnn_attention _scaled_dot_product_efficient_attention _scaled_dot_product_flash_attention ",
     attended_on_gpu},
    {" _scaled_dot_product_cudnn_attention_backward _scaled_dot_product_efficient_attention_backward "
     "_scaled_dot_product_flash_attention_backward _scaled_dot_product_flash_attention_for_cpu_backward ", attended<1>},
    {" _native_multi_head_attention ", [](const Call& call) { return Shape{call.size(3), call.size(4)}; }},
    {" _scan _scan_backward ", scanned},
};

constexpr std::string_view kVaryingArguments[] = {
    "C", "HxW", "N", "bias_sizes", "diagonal", "end", "input_size", "k", "m", "max_k", "max_q", "n", "normalized_shape",
    "num_weights", "output_size", "repeats", "start"};
// clang-format on

/// Broadcasts, reductions and products have only sizes of their arguments.
bool only_copies_sizes(const OpInfo& op) {
  const auto has_it = [&](Rules rules) {
    return std::ranges::any_of(rules, [&](const Rule& rule) { return &rule == op.rule; });
  };
  return op.is_pointwise ||
         std::ranges::any_of(
             std::array{activation_rules(), elementwise_rules(), loss_rules(), math_rules(), matmul_rules(),
                        normalization_rules(), optimizer_rules(), quantized_rules(), reduction_rules()},
             has_it);
}

decltype(SizeRule::derive) rule_for(const OpInfo& op) {
  std::string name = op.name.substr(op.name.find("::") + 2);
  if (name.ends_with('_') && !name.ends_with("__")) name.pop_back();
  for (const SizeRule& rule : kRules) {
    if (rule.ops.find(" " + name + " ") != std::string_view::npos) return rule.derive;
  }
  return only_copies_sizes(op) ? copies : nullptr;
}

}  // namespace

bool may_vary(const OpInfo& op, size_t position) {
  return std::ranges::find(kVaryingArguments, op.handle.schema().arguments()[position].name()) !=
         std::end(kVaryingArguments);
}

std::optional<Shape> possible_result_sizes(const RecordedOp& op) {
  const auto derive = rule_for(*op.info);
  if (derive == nullptr) return std::nullopt;
  Shape sizes;
  for (size_t position = 0; position < op.arguments.size(); ++position) {
    const Item& item = op.arguments[position];
    for (const TensorRef& tensor : item.tensors)
      sizes.insert(sizes.end(), tensor.sizes.begin(), tensor.sizes.end());
    if (may_vary(*op.info, position)) {
      sizes.insert(sizes.end(), item.sizes.begin(), item.sizes.end());
    } else if (!ir::are_constant(item.sizes)) {
      return std::nullopt;
    }
  }
  try {
    std::ranges::copy(derive(Call(op)), std::back_inserter(sizes));
  } catch (const std::logic_error&) {
    return std::nullopt;
  }
  return sizes;
}

}  // namespace braze::internal
