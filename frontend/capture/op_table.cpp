#include "frontend/capture/op_table.h"

#include <deque>

#include <c10/util/flat_hash_map.h>

#include "frontend/capture/substitutes.h"
#include "frontend/lowering/rules.h"
#include "frontend/record/scan.h"
#include "frontend/support/fork.h"

namespace braze::internal {
namespace {

using Names = std::span<const std::string_view>;

// They call other ops for all of their work, or use only the metadata of their tensors.
// clang-format off
constexpr std::string_view kInline[] = {
    "_euclidean_dist", "_safe_softmax", "_transformer_encoder_layer_fwd", "_trilinear", "_unsafe_index_put",
    "alias_copy", "binary_cross_entropy_with_logits", "block_diag", "constant_pad_nd", "diag_embed",
    "diagonal_backward", "diagonal_copy", "diagonal_scatter", "dist", "empty_like", "expand_copy", "full", "full_like",
    "lift_fresh_copy", "native_dropout", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_zeros", "ones",
    "permute_copy", "rand_like", "randn_like", "rot90", "select_backward", "select_copy", "select_scatter",
    "slice_backward", "slice_copy", "slice_scatter", "split_copy", "split_with_sizes_copy", "squeeze_copy", "stack",
    "t_copy", "transpose_copy", "unbind_copy", "unfold_copy", "unsqueeze_copy", "view_copy", "zeros"};
// clang-format on

constexpr std::string_view kMetadata[] = {"_assert_tensor_metadata",
                                          "_has_same_storage_numel",
                                          "_unsafe_view",
                                          "as_strided_",
                                          "dense_dim",
                                          "detach_",
                                          "is_pinned",
                                          "is_same_size",
                                          "is_set_to",
                                          "lift",
                                          "scalar_tensor",
                                          "sparse_dim",
                                          "squeeze_",
                                          "t_",
                                          "transpose_",
                                          "unsafe_split",
                                          "unsafe_split_with_sizes",
                                          "unsqueeze_"};

constexpr std::string_view kAllocate[] = {"empty", "empty_permuted", "empty_strided"};

// By name, since LibTorch tags only some overloads of these, or none.
constexpr std::string_view kValueDependentShape[] = {"_convert_indices_from_csr_to_coo",
                                                     "_ctc_loss",
                                                     "_jagged_to_padded_dense_forward",
                                                     "_pack_padded_sequence",
                                                     "_padded_dense_to_jagged_forward",
                                                     "_unique",
                                                     "_unique2",
                                                     "bincount",
                                                     "repeat_interleave",
                                                     "unique_consecutive",
                                                     "unique_dim",
                                                     "unique_dim_consecutive"};

// They look at whole storages, or write more than they declare.
constexpr std::string_view kUndeclaredEffects[] = {"_cudnn_rnn",
                                                   "_cudnn_rnn_backward",
                                                   "_cudnn_rnn_flatten_weight",
                                                   "_lazy_clone",
                                                   "_print",
                                                   "as_strided_copy",
                                                   "as_strided_scatter",
                                                   "batch_norm_gather_stats",
                                                   "batch_norm_gather_stats_with_counts",
                                                   "batch_norm_update_stats",
                                                   "miopen_batch_norm",
                                                   "resize",
                                                   "resize_as",
                                                   "set"};

// On a GPU these have kernels of their own. What they draw is settled when they are called.
constexpr std::string_view kDeferredOnGpu[] = {"_fused_rms_norm",
                                               "_scaled_dot_product_cudnn_attention",
                                               "_scaled_dot_product_cudnn_attention_backward",
                                               "_scaled_dot_product_efficient_attention",
                                               "_scaled_dot_product_efficient_attention_backward",
                                               "_scaled_dot_product_flash_attention",
                                               "_scaled_dot_product_flash_attention_backward",
                                               "native_dropout"};

constexpr std::string_view kIndexedAlongDim[] = {"gather",       "index_add", "index_copy", "index_fill",
                                                 "index_select", "scatter",   "scatter_add"};

bool contains(Names names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

c10::TypeKind innermost_kind(c10::TypePtr type) {
  while (type->kind() == c10::TypeKind::ListType || type->kind() == c10::TypeKind::OptionalType) {
    type = type->containedType(0);
  }
  return type->kind();
}

bool holds_tensors(const c10::Argument& argument) {
  return innermost_kind(argument.type()) == c10::TypeKind::TensorType;
}

bool is_composite(const c10::OperatorHandle& op) {
  using c10::DispatchKey;
  return op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(DispatchKey::CPU) &&
         !op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) &&
         !op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
}

bool is_view(const c10::FunctionSchema& schema) {
  return std::ranges::count_if(schema.arguments(), holds_tensors) == 1 && !schema.is_mutable() &&
         std::ranges::any_of(schema.returns(),
                             [](const c10::Argument& r) { return r.alias_info() != nullptr; });
}

std::pair<Treatment, const char*> classify(const OpInfo& info, std::string_view name) {
  const c10::OperatorHandle& op = info.handle;
  const c10::FunctionSchema& schema = op.schema();
  if (is_composite(op)) return {Treatment::Inline, ""};
  if (info.name.starts_with("profiler::")) return {Treatment::Metadata, ""};
  if (scan::is_scan(info.name)) return {Treatment::Defer, ""};
  if (!info.name.starts_with("aten::") || info.argument_count > 64) {
    return {Treatment::Opaque, "it is a custom op, which may have outside effects"};
  }
  if (contains(kUndeclaredEffects, name)) return {Treatment::Opaque, "it has effects beyond its schema"};
  if (name == "set_") return {Treatment::Rebind, ""};
  if (contains(kInline, name) || name.starts_with("_foreach_")) return {Treatment::Inline, ""};
  // The out= form of a view copies.
  const bool writes_data = schema.is_mutable() && !op.hasTag(at::Tag::inplace_view);
  if (contains(kAllocate, name) && !writes_data) return {Treatment::Allocate, ""};
  if ((contains(kMetadata, name) && !writes_data) || is_view(schema)) return {Treatment::Metadata, ""};
  if (op.hasTag(at::Tag::inplace_view)) return {Treatment::Read, "it resizes a tensor"};
  if (!std::ranges::all_of(schema.returns(), holds_tensors) ||
      (schema.returns().empty() && !schema.is_mutable())) {
    return {Treatment::Read, "the host needs a tensor's value"};
  }
  // Fused attention carries the tag, but its CPU kernel refuses dropout.
  if (op.hasTag(at::Tag::nondeterministic_seeded) && name != "_scaled_dot_product_flash_attention_for_cpu") {
    return {Treatment::Compute, "it draws random numbers"};
  }
  if (info.has_value_dependent_shape && !info.may_take_masks) {
    return {Treatment::Compute, "the shape of its result depends on values"};
  }

  if (info.is_factory && info.rule == nullptr) return {Treatment::Compute, "it has no decomposition"};
  return {Treatment::Defer, ""};
}

std::optional<IndexArgument> index_argument(std::string_view name) {
  if (name == "nll_loss_forward")
    return IndexArgument{.indices = 1, .indexed = 0, .dim = -1, .ignored_argument = 4};
  if (name == "nll_loss2d_forward")
    return IndexArgument{.indices = 1, .indexed = 0, .dim = 1, .ignored_argument = 4};
  if (name == "nll_loss_backward")
    return IndexArgument{.indices = 2, .indexed = 1, .dim = -1, .ignored_argument = 5};
  if (name == "nll_loss2d_backward")
    return IndexArgument{.indices = 2, .indexed = 1, .dim = 1, .ignored_argument = 5};
  if (name == "binary_cross_entropy") return IndexArgument{.indices = 1, .are_probabilities = true};
  if (name == "embedding") return IndexArgument{.indices = 1, .indexed = 0};
  if (name.ends_with('_')) name.remove_suffix(1);
  if (name == "index" || name == "index_put" || name == "_index_put_impl")
    return IndexArgument{.indices = 1, .indexed = 0, .wraps = true};
  if (contains(kIndexedAlongDim, name))
    return IndexArgument{.indices = 2, .indexed = 0, .dim_argument = 1, .wraps = name == "index_fill"};
  return std::nullopt;
}

std::optional<Treatment> treatment_on_gpu(const OpInfo& info, std::string_view name) {
  if (!info.name.starts_with("aten::")) return std::nullopt;
  if (contains(kDeferredOnGpu, name) && info.written == 0) return Treatment::Defer;
  if (name == "scalar_tensor" && info.written == 0) return Treatment::Inline;
  // A CUDA kernel may use its tensors' memory where the CPU's calls other ops.
  const bool has_own_kernel = info.handle.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
  if (name.starts_with("_foreach_") || (info.treatment == Treatment::Inline && has_own_kernel))
    return Treatment::InlineAsOnCpu;
  return std::nullopt;
}

OpInfo describe(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  OpInfo info{.handle = op, .name = schema.name(), .argument_count = schema.arguments().size()};
  for (size_t i = 0; i < std::min<size_t>(info.argument_count, 64); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    if (argument.alias_info() != nullptr && argument.alias_info()->isWrite())
      info.written |= uint64_t{1} << i;
    c10::TypePtr type = argument.type();
    if (type->kind() == c10::TypeKind::OptionalType) type = type->containedType(0);
    if (type->kind() == c10::TypeKind::NumberType) info.scalars |= uint64_t{1} << i;
    if (innermost_kind(argument.real_type()) == c10::TypeKind::SymIntType) info.sizes |= uint64_t{1} << i;
    if (type->kind() == c10::TypeKind::DeviceObjType) info.device_argument = i;
  }
  const std::string_view name = std::string_view(info.name).substr(info.name.find("::") + 2);
  if (name == "arange") info.sizes = info.scalars;
  info.may_take_masks = name == "index" || name == "_unsafe_index";
  info.has_value_dependent_shape =
      contains(kValueDependentShape, name) || op.hasTag(at::Tag::dynamic_output_shape);
  info.ends_host_fill = name == "lift_fresh";
  info.ends_adam_update = name == "addcdiv_";
  info.substitute = substitute_for(op.operator_name());
  info.is_pointwise = op.hasTag(at::Tag::pointwise);
  info.is_factory = std::ranges::none_of(schema.arguments(), holds_tensors);
  info.rule = find_rule(name, schema.overload_name());
  std::tie(info.treatment, info.reason) = classify(info, name);
  if (info.treatment == Treatment::Defer) {
    info.numbers_vary = info.rule != nullptr ? !info.rule->needs_constants : info.is_pointwise;
    info.updates_statistics = name == "native_batch_norm" || name == "cudnn_batch_norm";
    info.index = index_argument(name);
  }
  if (const std::optional<Treatment> treatment = treatment_on_gpu(info, name)) {
    auto on_gpu = std::make_shared<OpInfo>(info);
    on_gpu->treatment = *treatment;
    on_gpu->may_draw = op.hasTag(at::Tag::nondeterministic_seeded);
    info.on_gpu = std::move(on_gpu);
  }
  return info;
}

/// A custom op can be unloaded, and another defined at its address.
bool is_current(const OpInfo* info, const c10::OperatorHandle& op) {
  if (info == nullptr) return false;
  return info->name.starts_with("aten::") ||
         (info->name == op.operator_name().name && info->argument_count == op.schema().arguments().size());
}

const OpInfo* shared_info(const c10::OperatorHandle& op) {
  // Never destroyed, since records point to the entries.
  static auto* const entries = new std::deque<OpInfo>();
  static auto* const table = new std::unordered_map<c10::OperatorHandle, const OpInfo*>();
  static auto* const mutex = new ForkSafeMutex();
  const std::scoped_lock lock(*mutex);
  const OpInfo*& info = (*table)[op];
  if (!is_current(info, op)) info = &entries->emplace_back(describe(op));
  return info;
}

}  // namespace

const OpInfo& op_info(const c10::OperatorHandle& op) {
  thread_local ska::flat_hash_map<c10::OperatorHandle, const OpInfo*> cache;
  const OpInfo*& info = cache[op];
  if (!is_current(info, op)) info = shared_info(op);
  return *info;
}

}  // namespace braze::internal
