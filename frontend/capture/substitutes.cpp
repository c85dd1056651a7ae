#include "frontend/capture/substitutes.h"

#include "frontend/capture/dispatch.h"
#include "frontend/capture/packing.h"
#include "frontend/capture/recurrent.h"
#include "frontend/capture/recurrent_layer.h"

namespace braze::internal {
namespace {

using scan::Cell;

template <Cell Kind, bool IsPacked>
bool recurrent(torch::jit::Stack& stack) {
  return run_by_layers(Kind, IsPacked, stack);
}

struct Entry {
  const char* name;
  const char* overload;
  Substitute substitute;
};

constexpr Entry kEntries[] = {
    {"aten::lstm", "input", recurrent<Cell::Lstm, false>},
    {"aten::lstm", "data", recurrent<Cell::Lstm, true>},
    {"aten::gru", "input", recurrent<Cell::Gru, false>},
    {"aten::gru", "data", recurrent<Cell::Gru, true>},
    {"aten::rnn_tanh", "input", recurrent<Cell::Tanh, false>},
    {"aten::rnn_tanh", "data", recurrent<Cell::Tanh, true>},
    {"aten::rnn_relu", "input", recurrent<Cell::Relu, false>},
    {"aten::rnn_relu", "data", recurrent<Cell::Relu, true>},
    {"aten::_pack_padded_sequence", "", pack_by_positions},
    {"aten::_pad_packed_sequence", "", pad_by_positions},
};

class SubstitutingKernel final : public c10::OperatorKernel {
 public:
  SubstitutingKernel(Substitute substitute, c10::SafeKernelFunction previous)
      : substitute_(substitute), previous_(std::move(previous)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    if (!is_recorder_on() || !substitute_(*stack)) previous_.callBoxed(op, keys, stack);
  }

 private:
  Substitute substitute_;
  c10::SafeKernelFunction previous_;
};

}  // namespace

Substitute substitute_for(const c10::OperatorName& op) {
  for (const Entry& entry : kEntries) {
    if (op.name == entry.name && op.overload_name == entry.overload) return entry.substitute;
  }
  return nullptr;
}

void register_substitutes() {
  register_scans();
  static auto* const registrations = new std::vector<c10::RegistrationHandleRAII>();
  constexpr c10::DispatchKey kKey = c10::DispatchKey::AutogradCPU;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const auto& [name, overload, substitute] : kEntries) {
    auto kernel = std::make_unique<SubstitutingKernel>(
        substitute, dispatcher.findSchemaOrThrow(name, overload).getComputedKernelForDispatchKey(kKey));
    registrations->push_back(dispatcher.registerImpl(
        {name, overload}, kKey, c10::KernelFunction::makeFromBoxedFunctor(std::move(kernel)), std::nullopt,
        nullptr, "braze"));
  }
}

}  // namespace braze::internal
