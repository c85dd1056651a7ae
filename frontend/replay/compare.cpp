#include "frontend/replay/compare.h"

#include <unordered_set>

namespace braze::internal {
namespace {

bool same_stage(const Stage& a, const Stage& b) {
  return a.record.empty() == b.record.empty() && (a.record.empty() || a.record.back() == b.record.back()) &&
         a.slots == b.slots && a.immediates == b.immediates;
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

bool same_history(const std::optional<History>& a, const std::optional<History>& b) {
  const auto fields = [](const History& h) {
    return std::tie(h.result, h.sources, h.gradient_strides, h.cells);
  };
  return a && b ? fields(*a) == fields(*b) && find_unsteadiness(*a->backward, *b->backward).empty()
                : !a && !b;
}

bool same_work(const Observation& earlier, const Observation& later) {
  return std::ranges::equal(earlier.stages, later.stages, same_stage) &&
         earlier.numbers.size() == later.numbers.size() && earlier.result_key == later.result_key &&
         earlier.gradient_owners == later.gradient_owners && same_history(earlier.history, later.history) &&
         std::ranges::equal(earlier.cells, later.cells, same_cell) &&

         std::ranges::equal(earlier.outputs, later.outputs, same_output);
}

/// The first step that the two tapes have gone by, or given to an op, with other values.
std::optional<Tape::Pin> first_difference(const Tape& earlier, const Tape& later) {
  const auto differs = [&](Tape::Id step) {
    return step >= earlier.steps().size() || !same_bits(earlier.value(step), later.value(step));
  };
  if (const auto pin = std::ranges::find_if(later.pins(), differs, &Tape::Pin::step);
      pin != later.pins().end())
    return *pin;
  const auto sink = std::ranges::find_if(later.sinks(), differs);
  return sink != later.sinks().end() && !later.is_model ? std::optional(Tape::Pin{*sink}) : std::nullopt;
}

}  // namespace

std::string find_unsteadiness(const Observation& earlier, const Observation& later) {
  if (!same_work(earlier, later)) return kRecordsDiffer;
  for (const auto& [tensor, sighting] : later.sightings) {
    if (earlier.sightings.contains(tensor) && !sighting.tensor.expired() && tensor->requires_grad())
      return kUnknownParameters;
  }
  std::unordered_set<const c10::StorageImpl*> older;
  for (const Cell& cell : earlier.cells) older.insert(cell.storage._unsafe_get_target());
  std::vector<bool> is_number(later.cells.size());
  for (const NumberSite& site : later.sites) {
    if (site.use.is_tensor) is_number[site.cell] = true;
  }
  for (size_t number = 0; number < later.cells.size(); ++number) {
    const Cell& cell = later.cells[number];
    const bool is_constant =
        cell.origin == Cell::Origin::Outside && !is_captured(earlier.cells[number], cell);

    if (is_constant &&
        (!cell.contents || (cell.contents != earlier.cells[number].contents && !is_number[number]) ||
         !cell.is_owned || (cell.outlives_call && !cell.is_output) ||
         older.contains(cell.storage._unsafe_get_target()))) {
      return kOtherTensor;
    }
  }
  return "";
}

std::string find_steering_number(const Observation& earlier, const Observation& later) {
  const Tape& tape = later.tape;
  const std::optional<Tape::Pin> pin = first_difference(earlier.tape, tape);
  if (!pin) return "";
  const std::vector<Tape::Id> sources = tape.sources_of(pin->step);
  const auto changed = std::ranges::find_if(sources, [&](Tape::Id step) {
    return step >= earlier.tape.steps().size() || !same_bits(earlier.tape.value(step), tape.value(step));
  });
  if (changed == sources.end()) return "";
  const Tape::Step& source = tape.steps()[*changed];
  if (source.operation == Operation::Read)
    return "it reads a tensor's value" + later.places_of_reads[source.a] +
           ", and does other work for each. Compute with the tensor instead, or return it";
  return c10::str(tape.name_of_input(source.a),
                  " differs from call to call, and the code does other work for each value", pin->place,
                  ". Change it less often, or pass its values as tensors");
}

}  // namespace braze::internal
