#include "frontend/replay/compare.h"

#include <unordered_set>

namespace braze::internal {
namespace {

bool same_bits(std::span<const Number> a, std::span<const Number> b) {
  return std::ranges::equal(std::as_bytes(a), std::as_bytes(b));
}

bool same_immediate(const Immediate& a, const Immediate& b) {
  if (a.index() != b.index()) return false;
  if (const auto* snapshot = std::get_if<Snapshot>(&a)) return *snapshot == std::get<Snapshot>(b);
  if (const auto* drawing = std::get_if<Drawing>(&a)) return *drawing == std::get<Drawing>(b);
  if (const auto* copy = std::get_if<NumberCopy>(&a)) return *copy == std::get<NumberCopy>(b);
  const auto& first = std::get<ImmediateOp>(a);
  const auto& second = std::get<ImmediateOp>(b);
  return first.signature == second.signature && first.origins == second.origins &&
         same_bits(first.numbers, second.numbers);
}

bool same_output(const Output& a, const Output& b) {
  const auto fields = [](const Output& o) {
    return std::tie(o.kind, o.position, o.place, o.dtype, o.sizes, o.strides, o.is_inference,
                    o.has_spent_history);
  };
  return fields(a) == fields(b);
}

bool same_cell(const Cell& a, const Cell& b) {
  return a.origin == b.origin && a.device == b.device &&
         (a.origin == Cell::Origin::Input ? a.input == b.input : a.bytes == b.bytes);
}

bool same_numbers(const Observation& earlier, const Observation& later) {
  if (earlier.adam_steps.size() != later.adam_steps.size()) return false;
  std::vector<Number> numbers = later.numbers;
  const auto ignore = [&](std::initializer_list<size_t> positions) {
    for (const size_t position : positions) numbers[position] = earlier.numbers[position];
  };
  for (const AdamStep& step : later.adam_steps) ignore({step.step_size_number, step.correction_number});
  for (const Immediate& immediate : later.immediates) {
    if (const auto* drawing = std::get_if<Drawing>(&immediate))
      ignore({drawing->draw.seed_number, drawing->draw.offset_number()});
  }
  return same_bits(numbers, earlier.numbers);
}

bool same_work(const Observation& earlier, const Observation& later) {
  return earlier.record.back() == later.record.back() && earlier.origins == later.origins &&
         same_numbers(earlier, later) && earlier.result_key == later.result_key &&
         earlier.gradient_owners == later.gradient_owners &&
         std::ranges::equal(earlier.cells, later.cells, same_cell) &&
         std::ranges::equal(earlier.immediates, later.immediates, same_immediate) &&
         std::ranges::equal(earlier.outputs, later.outputs, same_output);
}

std::string describe_read(const Cell& cell) {
  return "it reads a tensor's value" + cell.read_at.value_or("") +
         ". Compute with the tensor instead, or return it";
}

}  // namespace

std::string find_unsteadiness(const Observation& earlier, const Observation& later) {
  if (!same_work(earlier, later)) {
    const auto read = std::ranges::find_if(
        later.cells, [](const Cell& cell) { return cell.read_at && cell.origin == Cell::Origin::Input; });
    return read != later.cells.end() ? describe_read(*read) : kRecordsDiffer;
  }
  for (const auto& [tensor, sighting] : later.sightings) {
    if (earlier.sightings.contains(tensor) && !sighting.tensor.expired() && tensor->requires_grad())
      return kUnknownParameters;
  }
  std::unordered_set<const c10::StorageImpl*> older;
  for (const Cell& cell : earlier.cells) older.insert(cell.storage._unsafe_get_target());
  for (size_t number = 0; number < later.cells.size(); ++number) {
    const Cell& cell = later.cells[number];
    const bool is_constant =
        cell.origin == Cell::Origin::Outside && !is_captured(earlier.cells[number], cell);
    if ((cell.read_at || cell.read_by_adam) && (!is_constant || cell.written)) return describe_read(cell);
    if (is_constant &&
        (!cell.contents || cell.contents != earlier.cells[number].contents || !cell.is_owned ||
         (cell.outlives_call && !cell.is_output) || older.contains(cell.storage._unsafe_get_target()))) {
      return "it uses a tensor that is no argument, and is another in each call";
    }
  }
  return "";
}

}  // namespace braze::internal
