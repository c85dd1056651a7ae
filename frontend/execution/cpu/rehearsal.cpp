#include "frontend/execution/cpu/rehearsal.h"

#include <c10/core/CPUAllocator.h>

#include "frontend/support/threads.h"

namespace braze::internal {

codegen::Rehearsal rehearse(const Lowering& lowering, std::span<const SlotMemory> memory,
                            std::span<Number> numbers) {
  struct Copy {
    c10::DataPtr data;
    const void* original = nullptr;
    size_t bytes = 0;
  };
  const auto copies = std::make_shared<std::vector<Copy>>();
  std::vector<void*> arguments;
  for (const Binding& binding : lowering.arguments) {
    if (binding.is_number) {
      arguments.push_back(&numbers[binding.position]);
      continue;
    }
    const SlotMemory& slot = memory[binding.position];
    const SlotBuffer& buffer = lowering.slots[binding.position];
    void* real = slot.is_input ? buffer.start_in(data_of(slot.storage), slot.origin) : nullptr;
    const auto bytes = static_cast<size_t>(buffer.bytes());
    if (buffer.is_written) copies->push_back({c10::GetCPUAllocator()->allocate(bytes), real, bytes});
    arguments.push_back(buffer.is_written ? copies->back().data.get() : real);
  }
  return {std::move(arguments), libtorch_host(), [copies] {
            for (const Copy& copy : *copies) {
              if (copy.original != nullptr) std::memcpy(copy.data.get(), copy.original, copy.bytes);
            }
          }};
}

}  // namespace braze::internal
