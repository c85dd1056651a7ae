#include "frontend/capture/forerunner.h"

#include "frontend/execution/executable.h"
#include "frontend/execution/head_start.h"

namespace braze::internal {

Forerunner::Forerunner() = default;
Forerunner::~Forerunner() = default;

void Forerunner::expect(const Forecast& forecast) {
  pattern_ = forecast.pattern.lock();
  executable_ = forecast.executable.lock();
  symbol_count_ = forecast.symbol_count;
}

void Forerunner::keep_up(std::span<const Fit> fits, const SlotTable& slots, std::span<const Number> numbers) {
  if (!executable_) return;
  const auto fit = std::ranges::find(fits, pattern_, &Fit::pattern);
  if (fit == fits.end()) return drop();
  if (fit->symbols.size() < symbol_count_) return;
  if (!head_start_) head_start_ = executable_->start_early(ir::Ints(fit->symbols).first(symbol_count_));
  if (!head_start_) return drop();
  while (head_start_->slots_seen() < slots.size()) {
    const Slot& slot = slots[head_start_->slots_seen()];
    head_start_->add_slot(slot.input, slot.origin);
  }
  head_start_->release(numbers);
}

HeadStart* Forerunner::hand_over(const Executable& executable, ir::Ints symbols) {
  if (head_start_ && &executable == executable_.get() &&
      std::ranges::equal(symbols, head_start_->symbols())) {
    head_start_->stop();
  } else {
    drop();
  }
  return head_start_.get();
}

void Forerunner::drop() {
  head_start_.reset();
  executable_.reset();
  pattern_.reset();
}

}  // namespace braze::internal
