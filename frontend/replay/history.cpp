#include "frontend/replay/history.h"

#include <ATen/ops/ones_like.h>

#include "frontend/capture/dispatch.h"
#include "frontend/capture/recorder.h"
#include "frontend/replay/observer.h"

namespace braze::internal {
namespace {

Observation observe_trial(const AutogradPart& part, const Flat& given,
                          const std::shared_ptr<Records>& records) {
  const c10::NoGradGuard no_grad;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  Observer observer(Inputs(given, records->gpus()), 0, records->gpus(), /*is_guarded=*/true);
  Results results;
  {
    const std::shared_ptr<Recorder> recorder = Recorder::open(records, {.listener = &observer});
    std::exception_ptr failure;
    try {
      const c10::impl::IncludeDispatchKeyGuard on(kRecorderKey);
      results.flat.tensors = part.run(given.tensors.front());
    } catch (...) {
      failure = std::current_exception();
    }
    recorder->close();
    if (failure) std::rethrow_exception(failure);
  }
  return observer.conclude(Inputs(given, records->gpus()), results, {}, nullptr);
}

}  // namespace

at::Tensor saved_tensor(const Cell& cell, c10::Storage storage, std::span<const at::Tensor> inputs) {
  return cell.origin == Cell::Origin::Input ? inputs[cell.input]
                                            : tensor_on(std::move(storage), c10::kByte, {0}, {1}, 0);
}

std::string observe_history(Observation& call, size_t result, const at::Tensor& tensor,
                            std::span<const at::Tensor> inputs, const AutogradPart& part,
                            const std::shared_ptr<Records>& records) {
  constexpr const char* kUnusual =
      "its backward pass draws, reads values, or changes what the call has saved";
  History history{result, part.sources()};
  Flat given{.tensors = {at::ones_like(tensor.detach())}};
  history.gradient_strides = given.tensors.front().strides().vec();
  for (size_t number = 0; number < call.cells.size(); ++number) {
    const Cell& cell = call.cells[number];
    c10::Storage storage(cell.storage.lock());
    if (!storage || (cell.origin == Cell::Origin::Input && cell.input >= call.first_gradient)) continue;
    history.cells.emplace_back(number);
    given.tensors.push_back(saved_tensor(cell, std::move(storage), inputs));
  }
  Observation backward;
  try {
    backward = observe_trial(part, given, records);
  } catch (const c10::Error&) {
    // The real one will raise it.
    return "its backward pass fails";
  }
  if (!backward.obstacle.empty()) return "in its backward pass, " + backward.obstacle;
  if (!backward.reads.empty() || !backward.generators.empty()) return kUnusual;
  call.is_compiled = backward.is_compiled;
  std::vector<std::optional<size_t>> used(history.cells.size());
  for (const Cell& cell : backward.cells) {
    if (cell.origin != Cell::Origin::Input) continue;
    if (cell.written || cell.input >= given.tensors.size()) return kUnusual;
    if (cell.input == 0) continue;
    const size_t number = history.cells[cell.input - 1].value_or(0);
    used[cell.input - 1] = number;
    Cell& saved = call.cells[number];
    // Nothing would notice a change of it in place.
    if (saved.is_output && saved.origin != Cell::Origin::Input && number != call.outputs[result].place.cell)
      return "its backward pass needs another of its results";
    saved.is_output = true;
  }
  history.cells = std::move(used);
  history.backward = std::make_shared<const Observation>(std::move(backward));
  call.history = std::move(history);
  return "";
}

}  // namespace braze::internal
