#pragma once

#include <ATen/TensorOperators.h>

#include "frontend/lowering/activations.h"
#include "frontend/record/scan.h"

// The arithmetic of one step of each recurrent cell. A Matrix is a tensor or a value of a graph.
namespace braze::internal::scan {

template <typename Matrix>
struct Forward {
  Matrix state;
  Matrix cells;
  std::vector<Matrix> notes;
};

/// `inputs` and `products` have the parts that the input and the state give to each gate.
template <typename Matrix>
Forward<Matrix> step_forward(Cell cell, const std::vector<Matrix>& inputs,
                             const std::vector<Matrix>& products, const Matrix& state, const Matrix& cells) {
  const auto total = [&](size_t gate) { return products[gate] + inputs[gate]; };
  if (cell == Cell::Lstm) {
    const Matrix admit = sigmoid(total(0));
    const Matrix keep = sigmoid(total(1));
    const Matrix news = tanh(total(2));
    const Matrix show = sigmoid(total(3));
    const Matrix next_cells = keep * cells + admit * news;
    const Matrix squashed = tanh(next_cells);
    return {show * squashed, next_cells, {state, cells, admit, keep, news, show, squashed}};
  }
  if (cell == Cell::Gru) {
    const Matrix reset = sigmoid(total(0));
    const Matrix keep = sigmoid(total(1));
    const Matrix news = tanh(inputs[2] + products[2] * reset);
    return {(state - news) * keep + news, {}, {state, reset, keep, news, products[2]}};
  }
  const Matrix next = cell == Cell::Tanh ? tanh(total(0)) : relu(total(0));
  return {next, {}, {state, next}};
}

/// Each member is the gradient of what it names.
template <typename Matrix>
struct Backward {
  std::vector<Matrix> inputs;
  std::vector<Matrix> products;  ///< Empty if they are those of the inputs.
  Matrix state;                  ///< A GRU's, without what comes through the products.
  Matrix cells;
};

template <typename Matrix>
Backward<Matrix> step_backward(Cell cell, const std::vector<Matrix>& notes, const Matrix& of_state,
                               const Matrix& of_cells) {
  const auto through_sigmoid = [](const Matrix& gradient, const Matrix& y) { return gradient * (1 - y) * y; };
  const auto through_tanh = [](const Matrix& gradient, const Matrix& y) { return gradient * (1 - y * y); };
  if (cell == Cell::Lstm) {
    const auto& [cells, admit, keep, news, show, squashed] =
        std::tie(notes[1], notes[2], notes[3], notes[4], notes[5], notes[6]);
    const Matrix of_next = of_cells + through_tanh(of_state * show, squashed);
    return {.inputs = {through_sigmoid(of_next * news, admit), through_sigmoid(of_next * cells, keep),
                       through_tanh(of_next * admit, news), through_sigmoid(of_state * squashed, show)},
            .cells = of_next * keep};
  }
  if (cell == Cell::Gru) {
    const auto& [state, reset, keep, news, product] =
        std::tie(notes[0], notes[1], notes[2], notes[3], notes[4]);
    const Matrix kept = of_state * keep;
    const Matrix of_news = through_tanh(of_state - kept, news);
    const Matrix of_reset = through_sigmoid(of_news * product, reset);
    const Matrix of_keep = through_sigmoid(of_state * (state - news), keep);
    return {{of_reset, of_keep, of_news}, {of_reset, of_keep, of_news * reset}, kept};
  }
  return {{cell == Cell::Tanh ? through_tanh(of_state, notes[1]) : where(notes[1] <= 0, 0, of_state)}};
}

}  // namespace braze::internal::scan
