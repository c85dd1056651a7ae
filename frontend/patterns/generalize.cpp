#include "frontend/patterns/generalize.h"

#include "frontend/patterns/draws.h"
#include "frontend/patterns/simplify.h"
#include "frontend/patterns/size_rules.h"

namespace braze::internal {
namespace {

using ir::Dims;
using ir::Shape;
using ir::Size;

constexpr const char* kNoRule = "its sizes change, and Braze has no rule for the sizes of its results";

Dims by_rising_stride(const TensorRef& tensor) {
  Dims order = ir::sequence(std::ssize(tensor.sizes));
  std::ranges::sort(order, {},
                    [&](int64_t dim) { return std::pair(tensor.placement.steps[dim].current(), -dim); });
  return order;
}

/// All that records of one family share of an op.
Dims traits_of(const Node& node) {
  Dims traits(node.entry->first.form.begin() + 1, node.entry->first.form.end());
  if (node.op.draw) traits.push_back(node.op.draw->lanes);
  for (const std::vector<Item>* items : {&node.op.arguments, &node.op.results}) {
    for (const Item& item : *items) {
      traits.insert(traits.end(), {static_cast<int64_t>(item.kind), std::ssize(item.tensors)});
      for (const TensorRef& tensor : item.tensors) {
        traits.insert(traits.end(),
                      {tensor.slot, static_cast<int64_t>(tensor.dtype), std::ssize(tensor.sizes)});
        for (const int64_t dim : by_rising_stride(tensor)) {
          traits.insert(traits.end(), {dim, std::min(tensor.sizes[dim].pinned(), ir::kSmallestSymbol),
                                       tensor.placement.steps[dim] == 0 ? 0 : 1});
        }
      }
    }
  }
  return traits;
}

/// Turns the samples of one op into a step.
class StepMaker {
 public:
  StepMaker(std::span<const Node* const> samples, Guesser& guesser, Pattern& pattern)
      : samples_(samples), guesser_(guesser), pattern_(pattern), op_(step_.node.op) {
    const Node& last = *samples.back();
    step_.form.assign(last.entry->first.form.begin() + 1, last.entry->first.form.end());
    step_.sizes.resize(last.entry->first.sizes.size());
    step_.node = {.op = last.op, .depth = last.depth, .slot_count = last.slot_count, .is_symbolic = true};
  }

  /// Null if the sizes of its results cannot be told in advance.
  Pattern::Step* make(bool mirrors_layouts) {
    guess_arguments();
    const ir::SizeScope scope(guesser_.symbols().back(), &step_.conditions);
    if (!ir::are_constant(step_.sizes) && !derive_results(mirrors_layouts)) return nullptr;
    for (const Item& result : op_.results) {
      for (const TensorRef& tensor : result.tensors) guesser_.note_tensor(tensor);
    }
    return &step_;
  }

 private:
  Samples each(c10::function_ref<Size(const RecordedOp&)> number) const {
    Samples values;
    for (const Node* sample : samples_) values.push_back(number(sample->op).pinned());
    return values;
  }

  /// Settles the size at that position of the signature.
  Size settle(size_t position, const std::string& role,
              c10::function_ref<std::optional<Size>(const Samples&)> guess) {
    Samples values;
    for (const Node* sample : samples_) values.push_back(sample->entry->first.sizes[position]);
    if (const std::optional<Size> guessed = guess(values)) return step_.sizes[position] = *guessed;
    pattern_.symbol_names.push_back(role + " in " + op_.info->name);
    return step_.sizes[position] =
               guesser_.add_symbol(values, step_.sources.emplace_back(Pattern::Source{position}));
  }

  /// In the order of the signature.
  void guess_arguments() {
    size_t position = 0;
    for (size_t number = 0; number < op_.arguments.size(); ++number) {
      Item& item = op_.arguments[number];
      const std::string& name = op_.info->handle.schema().arguments()[number].name();
      for (TensorRef& tensor : item.tensors) {
        if (tensor.slot == TensorRef::kUndefined) continue;
        guess_tensor(tensor, position, name);
        position += 1 + (2 * tensor.sizes.size());
      }
      for (Size& size : item.sizes) {
        size = settle(position++, name, [&](const Samples& values) -> std::optional<Size> {
          if (is_steady(values) && !may_vary(*op_.info, number)) return values[0];
          // Group norm takes the product of its input's last dims.
          return guesser_.guess_dim(values,
                                    name == "HxW" ? op_.arguments[0].tensors[0].slot : TensorRef::kEmpty);
        });
        guesser_.note_dim(size);
      }
    }
  }

  void guess_tensor(TensorRef& tensor, size_t first, const std::string& name) {
    const Dims order = by_rising_stride(tensor);
    const size_t rank = tensor.sizes.size();
    for (size_t dim = 0; dim < rank; ++dim) {
      tensor.sizes[dim] =
          settle(first + 1 + dim, c10::str("dim ", dim, " of ", name),
                 [&](const Samples& values) { return guesser_.guess_dim(values, tensor.slot); });
      guesser_.note_dim(tensor.sizes[dim]);
    }
    Shape inner;
    for (const int64_t dim : order) {
      Size& stride = tensor.placement.steps[dim];
      stride =
          settle(first + 1 + rank + dim, c10::str("stride ", dim, " of ", name),
                 [&](const Samples& values) { return guesser_.guess_stride(values, tensor.slot, inner); });
      inner.insert(inner.begin(), stride * tensor.sizes[dim]);
    }
    tensor.placement.offset = settle(first, "the offset of " + name, [&](const Samples& values) {
      return guesser_.guess_offset(values, tensor);
    });
    guesser_.note_tensor(tensor);
  }

  /// Assumes that they stay in their present relation.
  static bool keep_equal(Size a, Size b) { return a == b || (a <= b && a >= b); }

  /// LibTorch lays results out by the order of the arguments' strides, and by whether they have gaps.
  static void keep_layout(const TensorRef& tensor, bool minds_gaps) {
    std::optional<int64_t> below;
    std::optional<int64_t> longer_below;
    const Shape& strides = tensor.placement.steps;
    for (const int64_t dim : by_rising_stride(tensor)) {
      const Size size = tensor.sizes[dim];
      if (!strides[dim].is_constant()) std::ignore = strides[dim] < 1;
      if (below) keep_equal(strides[dim], strides[*below]);
      below = dim;
      if (size == 1 || strides[dim] == 0) continue;
      if (minds_gaps)
        keep_equal(strides[dim], longer_below ? strides[*longer_below] * tensor.sizes[*longer_below] : 1);
      longer_below = dim;
    }
  }

  bool derive_results(bool mirrors_layouts) {
    const std::optional<Shape> possible = possible_result_sizes(op_);
    if (!possible) return false;
    // Which of several equal sizes a result has is not known, nor which ones the op compares. So all stay
    // equal.
    Shape sizes = {0, 1};
    std::ranges::copy_if(*possible, std::back_inserter(sizes), &Size::is_constant);
    for (const Size size : *possible) {
      const Size first = guesser_.find(sizes, guesser_.values_of(size)).value_or(guesser_.note_dim(size));
      keep_equal(size, first);
      if (!size.is_constant()) std::ignore = size < ir::kSmallestSymbol;
      sizes.push_back(first);
    }
    for (size_t number = 0; number < op_.checked_indices.size(); ++number) {
      IndexRange& range = op_.checked_indices[number];
      range.size =
          guesser_.find(sizes, each([&](const RecordedOp& op) { return op.checked_indices.at(number).size; }))
              .value_or(range.size);
      if (range.lowest != 0) range.lowest = -range.size;
    }
    bool has_unit_dims = false;
    size_t storage = 0;
    for (size_t number = 0; number < op_.results.size(); ++number) {
      for (size_t part = 0; part < op_.results[number].tensors.size(); ++part) {
        TensorRef& tensor = op_.results[number].tensors[part];
        if (!derive_tensor(tensor, sizes, [&](const RecordedOp& op) -> const TensorRef& {
              return op.results[number].tensors[part];
            }))
          return false;
        has_unit_dims = has_unit_dims || std::ranges::count(tensor.sizes, 1) > 0;
        if (!tensor.has_data()) continue;
        const Size bytes = ir::product(tensor.sizes) * static_cast<int64_t>(c10::elementSize(tensor.dtype));
        if (guesser_.values_of(bytes) != each([&](const RecordedOp& op) { return op.result_bytes[storage]; }))
          return false;
        op_.result_bytes[storage++] = bytes;
      }
    }
    for (const Item& item : op_.arguments) {
      for (const TensorRef& tensor : item.tensors) {
        if (mirrors_layouts) keep_layout(tensor, has_unit_dims);
      }
    }
    return derive_integers(sizes) && derive_draw();
  }

  /// A GPU's attention returns its lengths.
  bool derive_integers(const Shape& sizes) {
    for (size_t number = 0; number < op_.results.size(); ++number) {
      if (op_.results[number].kind != Item::Kind::Constant || !op_.results[number].constant.isInt()) continue;
      const std::optional<Size> size = guesser_.find(
          sizes, each([&](const RecordedOp& op) { return op.results[number].constant.toInt(); }));
      if (!size) return false;
      op_.results[number].sizes = {*size};
    }
    return true;
  }

  bool derive_draw() {
    if (!op_.draw) return true;
    const std::optional<Size> increment = usual_increment(op_, *op_.draw);
    if (!increment || guesser_.values_of(*increment) !=
                          each([](const RecordedOp& op) { return op.draw.value_or(Draw()).increment; }))
      return false;
    op_.draw->increment = *increment;
    return true;
  }

  /// It must have no gaps.
  bool derive_tensor(TensorRef& tensor, const Shape& sizes,
                     c10::function_ref<const TensorRef&(const RecordedOp&)> in) {
    const Dims order = by_rising_stride(tensor);
    Shape strides = {1};
    for (const int64_t dim : order) {
      const std::optional<Size> size =
          guesser_.find(sizes, each([&](const RecordedOp& op) { return in(op).sizes[dim]; }));
      if (!size || (!size->is_constant() && *size < ir::kSmallestSymbol)) return false;
      tensor.sizes[dim] = *size;
      strides.push_back(strides.back() * (*size == 0 ? 1 : *size));
    }
    Shape dense = strides;
    // A dim of one element may keep any stride that it had.
    for (const Item& item : op_.arguments) {
      for (const TensorRef& argument : item.tensors)
        std::ranges::copy(argument.placement.steps, std::back_inserter(strides));
    }
    strides.emplace_back(0);
    for (size_t place = 0; place < order.size(); ++place) {
      const int64_t dim = order[place];
      const bool is_free = tensor.sizes[dim] == 1 || !tensor.has_data();
      const std::optional<Size> stride =
          guesser_.find(is_free ? ir::Sizes(strides) : ir::Sizes(dense).subspan(place, 1),
                        each([&](const RecordedOp& op) { return in(op).placement.steps[dim]; }));
      if (!stride) return false;
      tensor.placement.steps[dim] = *stride;
    }
    return guesser_.values_of(0) == each([&](const RecordedOp& op) { return in(op).placement.offset; });
  }

  std::span<const Node* const> samples_;
  Guesser& guesser_;
  Pattern& pattern_;
  Pattern::Step step_;
  RecordedOp& op_;
};

/// For each depth, the node of each sample. Empty if they are not of one family after all.
std::vector<std::vector<const Node*>> side_by_side(std::span<const std::shared_ptr<Node>> ends) {
  std::vector<std::vector<const Node*>> rows(ends.back()->depth);
  for (const std::shared_ptr<Node>& end : ends) {
    if (end->depth != rows.size()) return {};
    for (const Node* node = end.get(); node->depth > 0; node = node->parent) {
      std::vector<const Node*>& row = rows[node->depth - 1];
      if (!row.empty() && traits_of(*node) != traits_of(*row.front())) return {};
      row.push_back(node);
    }
  }
  return rows;
}

void find_weight(Pattern& pattern, const std::vector<Dims>& samples) {
  for (const Pattern::Step& step : pattern.steps) {
    for (const Size bytes : step.node.op.result_bytes) {
      if (!bytes.is_constant() && bytes.at(samples.back()) > pattern.weight.at(samples.back()))
        pattern.weight = bytes;
    }
  }
  pattern.heaviest = samples.back();
  for (const Dims& symbols : samples) {
    const auto fits = [&](const Pattern::Step& step) { return ir::hold(step.conditions, symbols); };
    if (pattern.weight.at(symbols) > pattern.weight.at(pattern.heaviest) &&
        std::ranges::all_of(pattern.steps, fits))
      pattern.heaviest = symbols;
  }
}

}  // namespace

size_t family_of(const Node& end) {
  size_t hash = 0;
  for (const Node* node = &end; node->depth > 0; node = node->parent)
    hash = c10::hash_combine(hash, hash_of(traits_of(*node)));
  return hash;
}

std::shared_ptr<Pattern> generalize(std::span<const std::shared_ptr<Node>> ends, Guesser& guesser,
                                    bool mirrors_layouts) {
  const ir::SizeScope remembers_arithmetic({});
  auto pattern = std::make_shared<Pattern>();
  for (const std::vector<const Node*>& samples : side_by_side(ends)) {
    const Node& last = *samples.back();
    StepMaker maker(samples, guesser, *pattern);
    Pattern::Step* step = last.runs_at_once != nullptr ? nullptr : maker.make(mirrors_layouts);
    if (step == nullptr) {
      // Alone and eagerly, Braze's own ops are slower than the LibTorch ops that they replace.
      if (!last.op.info->name.starts_with("aten::")) return nullptr;
      pattern->stop.assign(last.entry->first.form.begin() + 1, last.entry->first.form.end());
      pattern->why_stop = last.runs_at_once != nullptr ? last.runs_at_once : kNoRule;
      break;
    }
    step->node.parent = pattern->steps.empty() ? &pattern->root : &pattern->steps.back().node;
    pattern->steps.push_back(std::move(*step));
  }
  if (guesser.symbols().front().empty() && (pattern->why_stop == nullptr || ends.size() == 1)) return nullptr;
  simplify_symbols(*pattern, guesser);
  find_weight(*pattern, guesser.symbols());
  return pattern;
}

}  // namespace braze::internal
