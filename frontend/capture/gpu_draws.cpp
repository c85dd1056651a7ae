#include "frontend/capture/gpu_draws.h"

#include "frontend/capture/dispatch.h"
#include "frontend/execution/gpu/driver.h"
#include "frontend/lowering/dropout.h"

namespace braze::internal {
namespace {

/// Without dropout, attention's seed and offset on the host hold nothing. Each call makes its own, or a
/// replay of the backward pass would take them for captured state.
void give_unset_state(const RecordedOp& op, torch::jit::Stack& stack, Listener* listener) {
  for (size_t i = 0; i < op.results.size(); ++i) {
    if (op.results[i].kind != Item::Kind::Constant || !op.results[i].constant.isTensor()) continue;
    const KernelsOnly kernels_only;
    const at::Tensor state = op.results[i].constant.toTensor().clone();
    if (listener != nullptr) listener->note_snapshot(op.results[i].constant.toTensor(), state);
    torch::jit::peek(stack, i, op.results.size()) = state;
  }
}

}  // namespace

void sign_for_gpu(const Dispatch& call, Signature& signature) {
  signature.form.insert(signature.form.end(), {call.device.index(), call.gpu_switches.bits()});
  // LibTorch's dropout deals out its numbers by the alignment of its input.
  if (call.op.may_draw)
    signature.form.push_back(offset_in_bytes(call.arguments().front().toTensor()) %
                             runtime::cuda::kWidestAccess);
}

void record_on_gpu(const Dispatch& call, RecordedOp& op, std::vector<Number>& numbers, Listener* listener) {
  op.device = call.device;
  op.gpu_switches = call.gpu_switches;
  if (!call.op.may_draw) return call_kernel(call.op.handle, call.keys, call.stack);

  const std::vector<c10::IValue> arguments = call.arguments().vec();
  const auto alone = lock_generators();
  const RandomState before = random_state_of(op.device);
  const auto run = [&] { call_kernel(call.op.handle, call.keys, call.stack); };
  listener != nullptr ? listener->note_draw(op.device, {}, run) : run();
  const uint64_t increment = random_state_of(op.device).offset - before.offset;
  if (increment == 0) return;
  Draw& draw = op.draw.emplace(Draw{numbers.size(), static_cast<int64_t>(increment)});
  numbers.resize(draw.offset_number() + 1);
  draw.store(before, numbers);
  if (call.op.name == "aten::native_dropout") {
    find_dropout_scheme(arguments[0].toTensor(), arguments[1].toDouble(), before,
                        call.stack.back().toTensor(), resident_threads(op.device, kDropoutBlockThreads),
                        draw);
  }
}

void take_draw(const RecordedOp& op, torch::jit::Stack& stack, std::vector<Number>& numbers,
               Listener* listener) {
  if (!op.draw) return op.info->may_draw ? give_unset_state(op, stack, listener) : void();
  Draw draw = *op.draw;
  draw.increment = draw.increment.current();
  numbers.resize(draw.offset_number() + 1);
  const auto alone = lock_generators();
  const auto take = [&] { draw.store(take_random_state(op.device, draw.increment.pinned()), numbers); };
  listener != nullptr ? listener->note_draw(op.device, draw, take) : take();
  for (size_t i = 0; i < op.results.size(); ++i) {
    if (op.results[i].kind != Item::Kind::Number) continue;
    const size_t position = op.results[i].position;
    const c10::Storage storage = own(allocate_on(c10::kCPU, sizeof(Number)), sizeof(Number));
    std::memcpy(data_of(storage), &numbers[position], sizeof(Number));
    if (listener != nullptr) listener->note_number(position, storage.unsafeGetStorageImpl());
    torch::jit::peek(stack, i, op.results.size()) = tensor_on(storage, c10::kLong, {}, {}, 0);
  }
}

}  // namespace braze::internal
