// ATen's CUDA kernels give way to the CPU's, which run at once in the same memory. An op of the same name in
// the namespace `emulated` takes the place of the CPU's kernel. In a capture, they run with the graph.
#include <span>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/TensorIterator.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/native/Copy.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "tests/cuda/emulator/aliases.h"
#include "tests/cuda/emulator/device.h"

namespace braze::emulator {
namespace {

using Names = std::set<std::string, std::less<>>;

/// Their real kernels launch nothing.
const Names kKept = {"_efficientzerotensor",
                     "_fused_sdp_choice",
                     "_nested_view_from_buffer",
                     "_reshape_alias",
                     "as_strided",
                     "empty",
                     "empty_strided",
                     "is_set_to",
                     "resize",
                     "set",
                     "unfold",
                     "view",
                     "view_as_complex",
                     "view_as_real"};
/// Beside pointwise ops, these take a CPU tensor of no dims as a number.
const Names kTakeNumbers = {"_fused_adagrad", "_fused_adam",  "_fused_adamw", "_fused_sgd", "_index_put_impl",
                            "fill",           "floor_divide", "index_fill",   "linspace",   "logspace",
                            "masked_fill",    "normal",       "rsub",         "where"};

/// "aten::add_" gives "add".
std::string stem_of(const c10::OperatorName& op) {
  const std::string name = op.name.substr(op.name.find("::") + 2);
  return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

template <typename Change>
void change_tensors(c10::IValue& value, const Change& change) {
  if (value.isTensor()) {
    value = change(value.toTensor());
  } else if (value.isList()) {
    c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i)
      if (list.get(i).isTensor()) list.set(i, change(list.get(i).toTensor()));
    value = list;
  }
}

template <typename Visit>
void visit_tensors(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (value.isList())
    for (const c10::IValue& item : value.toListRef()) visit_tensors(item, visit);
}

/// Nothing sees the CPU's ops: no recorder, mode, autograd or autocast.
c10::impl::ForceDispatchKeyGuard unseen() {
  return {c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
          c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset};
}

void count(const std::string& op, bool is_captured) {
  LOCK();
  auto& counts = Device::instance().counts;
  ++counts["ATen op"];
  ++counts[op];
  // A captured one counts when it runs.
  if (!is_captured) ++counts["launch"];
  if (op == "aten::_local_scalar_dense") ++counts["wait"];
}

/// While it lives, ops in Python find this state of the generator.
struct CapturedDraw {
  explicit CapturedDraw(std::array<uint64_t, 2> state) { Device::instance().captured_draw = state; }
  CapturedDraw(const CapturedDraw&) = delete;
  CapturedDraw& operator=(const CapturedDraw&) = delete;
  ~CapturedDraw() { Device::instance().captured_draw.reset(); }
};

/// A CPU generator whose numbers follow from the CUDA generator's seed and offset.
at::Generator draw_from(const c10::IValue& given, c10::Device device) {
  at::Generator source = given.isNone() ? at::globalContext().defaultGenerator(device) : given.toGenerator();
  TORCH_CHECK(source.device().is_cuda(), "Expected a 'cuda' device type for generator but found '",
              source.device().type(), "'");
  const std::scoped_lock lock(source.mutex());
  const uint64_t offset = source.get_offset();
  source.set_offset(offset + 4);
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  return at::detail::createCPUGenerator((((source.current_seed() * kOdd) + offset) * kOdd) >> 32);
}

class StandIn : public c10::OperatorKernel {
 public:
  StandIn(const c10::OperatorHandle& op, std::optional<c10::OperatorHandle> replacement, bool takes_numbers)
      : schema_(op.schema()),
        stem_(stem_of(op.operator_name())),
        replacement_(std::move(replacement)),
        takes_numbers_(takes_numbers),
        is_foreach_(stem_.starts_with("_foreach_")),
        may_draw_(op.hasTag(at::Tag::nondeterministic_seeded)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, c10::Stack* stack) const {
    const std::span<c10::IValue> arguments = std::span(*stack).last(schema_.arguments().size());
    const c10::Device device = device_of(arguments);
    if (is_foreach_ && has_list_elsewhere(arguments, device))
      return op.callBoxedForDispatchKey(c10::DispatchKey::CPU, *stack);
    const c10::DeviceGuard guard(device);
    const bool is_captured = is_capturing(device);
    check_devices(arguments, device, is_captured);
    count(schema_.name(), is_captured);
    const c10::IValue first = is_captured ? arguments.front() : c10::IValue();

    Aliases aliases;
    for (const bool written : {true, false}) {
      for (size_t i = 0; i < arguments.size(); ++i) {
        if (is_written(arguments, i) != written) continue;
        change_tensors(arguments[i], [&](const at::Tensor& tensor) {
          // A foreach kernel counts its own writes.
          if (written && is_foreach_ && !tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
          // A graph outlives the numbers that its ops were given.
          return is_captured && tensor.defined() && tensor.is_cpu() ? tensor : aliases.of(tensor, written);
        });
      }
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].isDevice()) arguments[i] = c10::Device(at::kCPU);
      if (schema_.arguments()[i].name() == "generator")
        arguments[i] = draw_from(arguments[i], guard.current_device());
    }
    if (is_captured) return capture_op(replacement_.value_or(op), device, first, aliases, *stack);
    // Only now, since reaching a tensor's memory may queue the work that fills it.
    wait_for_stream(device);

    const auto hidden = unseen();
    replacement_.value_or(op).callBoxed(stack);
    aliases.write_back();
    const std::span<c10::IValue> results = std::span(*stack).last(schema_.returns().size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (!lies_on_host(schema_.returns()[i]))
        change_tensors(results[i], [&](const at::Tensor& result) { return aliases.on(device, result); });
    }
  }

 private:
  /// An op that writes nothing also runs now, for the shapes of its results.
  void capture_op(const c10::OperatorHandle& op, c10::Device device, const c10::IValue& first,
                  Aliases& aliases, c10::Stack& stack) const {
    const c10::Stack arguments(stack.end() - std::ssize(schema_.arguments()), stack.end());
    stack.resize(stack.size() - arguments.size());
    at::PhiloxCudaState state;
    if (may_draw_) {
      at::Generator generator = at::globalContext().defaultGenerator(device);
      const std::scoped_lock lock(generator.mutex());
      state = generator.get<at::CUDAGeneratorImpl>()->philox_cuda_state(4);
    }
    const auto compute = [=] {
      const CapturedDraw draw(state.captured_
                                  ? std::array<uint64_t, 2>{static_cast<uint64_t>(*state.seed_.ptr),
                                                            *state.offset_.ptr + state.offset_intragraph_}
                                  : std::array<uint64_t, 2>{});
      const auto hidden = unseen();
      c10::Stack results = arguments;
      op.callBoxed(results);
      return results;
    };
    if (schema_.is_mutable()) {
      TORCH_CHECK(schema_.returns().size() <= 1 && schema_.is_mutable({c10::SchemaArgType::input, 0}),
                  schema_.name(), " is not emulated in a capture");
      stack.insert(stack.end(), schema_.returns().size(), first);
      return capture(device, compute);
    }
    std::vector<at::Tensor> targets;
    for (c10::IValue& result : compute()) {
      change_tensors(result, [&](const at::Tensor& tensor) { return aliases.on(device, tensor); });
      visit_tensors(result, [&](const at::Tensor& tensor) { targets.push_back(Aliases().of(tensor, true)); });
      stack.push_back(std::move(result));
    }
    capture(device, [=] {
      const auto hidden = unseen();
      auto target = targets.begin();
      for (const c10::IValue& result : compute())
        visit_tensors(result, [&](const at::Tensor& tensor) { target++->copy_(tensor); });
    });
  }

  static c10::Device device_of(std::span<c10::IValue> arguments) {
    std::optional<c10::Device> device;
    for (const c10::IValue& argument : arguments) {
      if (argument.isDevice() && argument.toDevice().is_cuda()) return argument.toDevice();
      visit_tensors(argument, [&](const at::Tensor& tensor) {
        if (!device && tensor.is_cuda()) device = tensor.device();
      });
    }
    return device.value_or(at::kCUDA);
  }

  static bool has_list_elsewhere(std::span<c10::IValue> arguments, c10::Device device) {
    bool found = false;
    for (const c10::IValue& argument : arguments)
      if (argument.isList())
        visit_tensors(argument, [&](const at::Tensor& t) { found = found || t.device() != device; });
    return found;
  }

  bool lies_on_host(const c10::Argument& argument) const {
    return stem_.starts_with("_scaled_dot_product_efficient") && argument.name().starts_with("philox_");
  }

  /// Batch norm's schemas do not tell of its running statistics.
  bool is_written(std::span<c10::IValue> arguments, size_t i) const {
    const c10::Argument& argument = schema_.arguments()[i];
    if (!argument.name().starts_with("running_") || stem_.find("batch_norm") == std::string::npos)
      return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    const std::optional<int> training = schema_.argumentIndexWithName("training");
    return training ? arguments[*training].toBool() : !stem_.ends_with("backward");
  }

  void check_devices(std::span<c10::IValue> arguments, c10::Device device, bool is_captured) const {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const c10::Argument& argument = schema_.arguments()[i];
      const bool may_be_on_host =
          (lies_on_host(argument) && !is_captured) || (is_foreach_ && argument.name() == "scalars") ||
          (argument.name() == "indices" && arguments[i].isList()) || argument.name().ends_with("_lengths");
      const bool may_be_number = (takes_numbers_ || is_foreach_) && !is_written(arguments, i);
      visit_tensors(arguments[i], [&](const at::Tensor& tensor) {
        TORCH_CHECK(tensor.device() == device ||
                        (tensor.is_cpu() && (may_be_on_host || (may_be_number && tensor.dim() == 0))),
                    "Expected all tensors to be on the same device, but found at least two devices, ", device,
                    " and ", tensor.device(), "! (", argument.name(), " of ", schema_.name(), ")");
      });
    }
  }

  c10::FunctionSchema schema_;
  std::string stem_;
  std::optional<c10::OperatorHandle> replacement_;
  bool takes_numbers_;
  bool is_foreach_;
  bool may_draw_;
};

/// As PTX's cvt converts floats, to the width that LibTorch's kernel goes through.
at::Tensor saturated(const at::Tensor& floats, at::ScalarType target) {
  const bool is_long = target == at::kLong || target == at::kByte;
  const int64_t highest = is_long ? INT64_MAX : INT32_MAX;
  const int64_t for_nan = is_long || floats.scalar_type() == at::kDouble ? -highest - 1 : 0;
  const at::Tensor wide = floats.to(at::kDouble);
  return wide.to(at::kLong)
      .masked_fill(wide.ge(static_cast<double>(highest)), highest)
      .masked_fill(wide.le(static_cast<double>(-highest - 1)), -highest - 1)
      .masked_fill(wide.isnan(), for_nan);
}

/// copy_ has one kernel for all devices, which ends here.
void copy(at::TensorIterator& operands, bool /*non_blocking*/) {
  const c10::Device gpu = operands.device(operands.device(0).is_cuda() ? 0 : 1);
  const bool is_captured = is_capturing(gpu);
  count("aten::copy_", is_captured);
  Aliases aliases;
  const auto work = [target = aliases.of(operands.tensor(0), true),
                     source = aliases.of(operands.tensor(1), false),
                     stays = operands.device(0) == operands.device(1)] {
    const auto hidden = unseen();
    const bool truncates = stays && source.is_floating_point() &&
                           at::isIntegralType(target.scalar_type(), /*includeBool=*/false);
    target.copy_(truncates ? saturated(source, target.scalar_type()) : source);
  };
  if (is_captured) return capture(gpu, work);
  for (const int i : {1, 0})
    if (operands.device(i).is_cuda()) wait_for_stream(operands.device(i));
  work();
}

struct Silence : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

extern "C" [[gnu::visibility("default")]] void emulator_replace_kernels() {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  std::vector<c10::OperatorHandle> ops;
  Names take_numbers = kTakeNumbers;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::")) continue;
    if (op->hasTag(at::Tag::pointwise)) take_numbers.insert(stem_of(name));
    if (op->hasKernelForDispatchKey(c10::DispatchKey::CUDA) && !kKept.contains(stem_of(name)))
      ops.push_back(*op);
  }

  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  static auto* const library =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  for (const c10::OperatorHandle& op : ops) {
    const c10::OperatorName& name = op.operator_name();
    auto replacement =
        dispatcher.findSchema({"emulated" + name.name.substr(name.name.find("::")), name.overload_name});
    if (!replacement && !op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)) continue;
    library->impl(c10::toString(name).c_str(),
                  torch::CppFunction::makeFromBoxedFunctor(std::make_unique<StandIn>(
                      op, std::move(replacement), take_numbers.contains(stem_of(name)))));
  }
  at::native::copy_stub.set_cuda_dispatch_ptr(&copy);
}

}  // namespace braze::emulator
