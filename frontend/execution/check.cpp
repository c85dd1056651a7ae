// In a deep network, any two ways to round drift far apart, and no tolerance could tell that from a fault. So
// LibTorch goes on from the program's own value wherever that has stored the result of an op. What may differ
// there is measured too: a second run of LibTorch has all of its floats slightly shaken.
#include "frontend/execution/check.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/MemoryOverlap.h>

#include "frontend/execution/libtorch_ops.h"

namespace braze::internal {
namespace {

constexpr double kShakesAllowed = 4;
constexpr double kTf32Shake = 2e-3;
constexpr size_t kAlignment = 256;

struct Tolerance {
  double shake = 0;
  double share = 0;  ///< Of a result's size, beside what the shaking moves.
};

Tolerance tolerance_of(c10::ScalarType dtype) {
  if (dtype == c10::kDouble) return {1e-11, 1e-12};
  if (dtype == c10::kFloat) return {1e-4, 1e-5};
  if (dtype == c10::kHalf) return {2e-3, 1e-3};
  return dtype == c10::kBFloat16 ? Tolerance{1.6e-2, 8e-3} : Tolerance();
}

/// What the program has for a tensor that an op writes.
struct Evidence {
  TensorRef tensor;
  at::Tensor value;
  std::optional<size_t> step;  ///< None for the run at full speed.
};
using EvidenceByOp = std::multimap<size_t, Evidence>;

/// The slots' memory for one run.
class World {
 public:
  World(const Lowering& lowering, std::span<const SlotMemory> memory, bool copies_all)
      : lowering_(lowering), slots(memory.begin(), memory.end()) {
    for (size_t number = 0; number < slots.size(); ++number) {
      SlotMemory& slot = slots[number];
      const SlotBuffer& buffer = lowering.slots[number];
      if (!slot.is_input && slot.storage) slot.storage = own({nullptr, buffer.device}, slot.storage.nbytes());
      if (!slot.is_input || buffer.item_bytes == 0 || !(buffer.is_written || copies_all)) continue;
      // Kernels are chosen by alignment.
      const int64_t start = (slot.origin + buffer.first()) * buffer.item_bytes;
      const int64_t skipped = start / kAlignment * kAlignment;
      const size_t bytes = start - skipped + buffer.bytes();
      const c10::Storage copy = own(allocate_on(buffer.device, bytes), bytes);
      copy_bytes(copy, slot.storage, skipped);
      slot = {copy, slot.origin - (skipped / buffer.item_bytes), /*is_input=*/true, slot.is_live};
    }
  }

  at::Tensor operator[](const TensorRef& tensor) const {
    return tensor.on(slots[tensor.slot].storage, slots[tensor.slot].origin);
  }

  at::Tensor all_of(size_t slot) const {
    const SlotBuffer& buffer = lowering_.slots[slot];
    return tensor_on(slots[slot].storage, buffer.dtype, {buffer.bytes() / buffer.item_bytes}, {1},
                     slots[slot].origin + buffer.first());
  }

  void perform(const RecordedOp& op, std::span<const Number> numbers) {
    op.for_each_result([&](int32_t slot, ir::Size bytes) {
      slots[slot].storage = own(allocate_on(op.device, bytes.current()), bytes.current());
    });
    run_op(op, [&](int32_t slot) { return slots[slot]; }, numbers);
  }

 private:
  const Lowering& lowering_;

 public:
  std::vector<SlotMemory> slots;
};

at::Tensor read_probe(const codegen::Probe& probe, const TensorRef& tensor, std::span<void* const> arguments,
                      void* arena) {
  void* start =
      probe.argument < 0 ? static_cast<std::byte*>(arena) + probe.start.current() : arguments[probe.argument];
  const auto strides = [](ir::Linear form, size_t rank) {
    form.steps.resize(rank);
    return current_dims(form.steps);
  };
  const int64_t count = probe.placement.range(probe.shape).high.current() + 1;
  const at::Tensor stored =
      tensor_on(borrow(start, count * c10::elementSize(tensor.dtype), tensor.device), tensor.dtype,
                current_dims(probe.shape), strides(probe.placement, probe.shape.size()),
                probe.placement.offset.current());
  return stored.clone(c10::MemoryFormat::Contiguous)
      .as_strided(current_dims(tensor.sizes), strides(probe.view, tensor.sizes.size()),
                  probe.view.offset.current());
}

/// What the host can see afterwards, each at the last op that writes its slot.
void add_results(const Suspect& suspect, const World& world, bool knows_steps, EvidenceByOp& evidence) {
  std::map<int32_t, std::pair<size_t, std::vector<TensorRef>>> by_slot;
  const auto add = [&](size_t op, const TensorRef& tensor) {
    if (!tensor.has_data() || !world.slots[tensor.slot].is_live) return;
    auto& [last, tensors] = by_slot[tensor.slot];
    last = std::max(last, op);
    if (!tensors.empty() && tensors.back().sizes == tensor.sizes &&
        tensors.back().placement.offset == tensor.placement.offset)
      return;
    tensors.push_back(tensor);
  };
  // Other results are LibTorch's own, and may have no values.
  for (const auto& [op, tensor] : suspect.lowering.marks) add(op, tensor);
  for (size_t number = 0; number < suspect.record.size(); ++number) {
    const RecordedOp& op = *suspect.record[number];
    op.for_each_written([&](const TensorRef& tensor) { add(number, tensor); });
    if (op.info->is_fused_attention()) add(number, op.results.front().tensors.front());
  }
  for (const auto& [argument, step] : suspect.probes.last_writers) {
    const auto found = by_slot.find(static_cast<int32_t>(suspect.lowering.arguments[argument].position));
    if (found == by_slot.end()) continue;
    for (const TensorRef& tensor : found->second.second)
      evidence.emplace(found->second.first,
                       Evidence{tensor, world[tensor], knows_steps ? std::optional(step) : std::nullopt});
  }
}

EvidenceByOp gather_evidence(const Suspect& suspect, std::span<const SlotMemory> memory) {
  EvidenceByOp evidence;
  const World quick(suspect.lowering, memory, /*copies_all=*/false);
  const World slow(suspect.lowering, memory, /*copies_all=*/false);
  std::multimap<size_t, const codegen::Probe*> by_step;
  for (const codegen::Probe& probe : suspect.probes.values) by_step.emplace(probe.step, &probe);
  size_t step = 0;
  suspect.run(slow.slots, [&](std::span<void* const> arguments, void* arena) {
    for (auto [each, end] = by_step.equal_range(step); each != end; ++each) {
      const auto& [op, tensor] = suspect.lowering.marks[each->second->name];
      evidence.emplace(op, Evidence{tensor, read_probe(*each->second, tensor, arguments, arena), step});
    }
    ++step;
  });
  add_results(suspect, slow, /*knows_steps=*/true, evidence);
  suspect.run(quick.slots, {});
  add_results(suspect, quick, /*knows_steps=*/false, evidence);
  return evidence;
}

/// Says by how much, if `got` is further from `wanted` than shaking explains.
std::string describe_difference(const at::Tensor& got, const at::Tensor& wanted, const at::Tensor& shaken) {
  if (!wanted.is_floating_point()) {
    const auto count = got.ne(wanted).sum().item<int64_t>();
    return static_cast<double>(count) > kShakesAllowed * shaken.ne(wanted).sum().item<double>()
               ? c10::str("has other values in ", count, " of ", wanted.numel(), " places")
               : "";
  }
  const auto [a, b, c] = std::array{got.to(c10::kDouble), wanted.to(c10::kDouble), shaken.to(c10::kDouble)};
  const auto same = [](const at::Tensor& x, const at::Tensor& y) {
    return x.eq(y) | (x.isnan() & y.isnan());
  };
  const at::Tensor is_finite = a.isfinite() & b.isfinite() & c.isfinite();
  const at::Tensor is_sure = same(b, c) | (b.isfinite() & c.isfinite());
  if ((~is_finite & is_sure & ~same(a, b)).any().item<bool>()) return "has NaN or infinity in other places";
  const auto size = [&](const at::Tensor& x) { return x.where(is_finite, 0).norm().item<double>(); };
  const double distance = size(a - b);
  return distance > (kShakesAllowed * size(c - b)) + (tolerance_of(wanted.scalar_type()).share * size(b))
             ? c10::str("is off by ", distance, ", where its norm is ", size(b))
             : "";
}

class Comparison {
 public:
  Comparison(const Suspect& suspect, std::span<const SlotMemory> memory)
      : suspect_(suspect), plain_(suspect.lowering, memory, false), shaken_(suspect.lowering, memory, true) {
    // What is updated in place would hide a small update.
    for (size_t slot = 0; slot < memory.size(); ++slot) {
      if (memory[slot].is_input && !suspect.lowering.slots[slot].is_written) shake(slot);
    }
  }

  std::string run(EvidenceByOp evidence, std::span<const Number> numbers) {
    const Record& record = suspect_.record;
    std::vector<size_t> last_use(plain_.slots.size());
    for (size_t op = 0; op < record.size(); ++op)
      record[op]->for_each_tensor([&](const TensorRef& t) { last_use[t.slot] = op; });
    for (size_t number = 0; number < record.size(); ++number) {
      const RecordedOp& op = *record[number];
      try {
        plain_.perform(op, numbers);
      } catch (const c10::OutOfMemoryError&) {
        throw;
      } catch (const c10::Error&) {
        return c10::str("LibTorch raises an error in ", op.info->name, ", and the compiled code does not");
      }
      shaken_.perform(op, numbers);
      const auto [first, end] = evidence.equal_range(number);
      for (auto each = first; each != end; ++each) compare(op, each->second);
      for (auto each = first; each != end; ++each) adopt(op, each->second);
      evidence.erase(first, end);
      op.for_each_result([&](int32_t slot, ir::Size) { shake(slot); });
      op.for_each_tensor([&](const TensorRef& tensor) {
        if (last_use[tensor.slot] == number) plain_.slots[tensor.slot] = shaken_.slots[tensor.slot] = {};
      });
    }
    return finding_;
  }

 private:
  /// Floats only shrink, and integers stay LibTorch's, so that no index or probability leaves its range.
  void shake(size_t slot) {
    const SlotBuffer& buffer = suspect_.lowering.slots[slot];
    if (buffer.item_bytes == 0) return;
    if (c10::isIntegralType(buffer.dtype, /*includeBool=*/false))
      shaken_.all_of(slot).copy_(plain_.all_of(slot));
    shake(shaken_.all_of(slot));
  }

  void shake(const at::Tensor& values) {
    const runtime::cuda::Precision& precision = suspect_.record.front()->gpu_switches.precision;
    const bool has_tf32 =
        values.scalar_type() == c10::kFloat && (precision.tf32_matmuls || precision.tf32_convolutions);
    const double most = has_tf32 ? kTf32Shake : tolerance_of(values.scalar_type()).shake;
    if (most == 0) return;

    values.mul_(at::empty(values.sizes(), c10::kDouble)
                    .uniform_(1 - most, 1 - (most / 4), generator_)
                    .to(values.options()));
  }

  void compare(const RecordedOp& op, const Evidence& evidence) {
    const size_t step = evidence.step.value_or(SIZE_MAX);
    if (!finding_.empty() && step >= first_step_) return;
    const std::string difference =
        describe_difference(evidence.value, plain_[evidence.tensor], shaken_[evidence.tensor]);
    if (difference.empty()) return;
    first_step_ = step;
    finding_ = evidence.step ? c10::str("the first kernel to show it is number ", step + 1, " of ",
                                        suspect_.steps.size(), ", `", suspect_.steps[step].text(), "`")
                             : "it shows only when the kernels run at full speed";
    finding_ += c10::str(". A result of ", op.info->name, " ", difference);
  }

  void adopt(const RecordedOp& op, const Evidence& evidence) {
    if (!evidence.step || at::has_internal_overlap(plain_[evidence.tensor]) == at::MemOverlap::Yes) return;
    for (const World* world : {&plain_, &shaken_}) (*world)[evidence.tensor].copy_(evidence.value);
    if (op.written != 0 && !plain_.slots[evidence.tensor.slot].is_input) shake(shaken_[evidence.tensor]);
  }

  const Suspect& suspect_;
  World plain_;
  World shaken_;
  at::Generator generator_ = at::detail::createCPUGenerator();
  std::string finding_;
  size_t first_step_ = 0;
};

}  // namespace

std::string find_fault(const Suspect& suspect, std::span<const SlotMemory> memory,
                       std::span<const Number> numbers) {
  const KernelsOnly kernels_only;
  const std::string finding = Comparison(suspect, memory).run(gather_evidence(suspect, memory), numbers);
  return finding.empty() ? ""
                         : c10::str("BRAZE_CHECK finds that a graph differs from eager: ", finding,
                                    ". LibTorch runs this graph from now on. Please report it.");
}

}  // namespace braze::internal
