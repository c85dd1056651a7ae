// Internal: makes a Callee of a C++ model.
#pragma once

#include <braze/compiled.h>
#include <braze/internal/callee.h>

namespace braze::internal {

template <typename... Items>
std::tuple<Items...> as_tuple(const std::tuple<Items...>& items) {
  return items;
}
template <typename Item>
std::tuple<Item> as_tuple(const Item& item) {
  return std::tuple<Item>(item);
}

template <typename Model>
std::vector<Watched> with_model(const std::vector<Watched>& watch, Model& model) {
  if constexpr (std::derived_from<Model, torch::nn::Module>) {
    return watching({.watch = watch}, &model).watch;
  } else {
    require_defined(model);
    return watching({.watch = watch}, model).watch;
  }
}

template <typename Model, typename Arguments>
decltype(auto) invoke_with(Model& model, Arguments& arguments) {
  return std::apply([&](auto&... items) -> decltype(auto) { return internal::invoke(model, items...); },
                    arguments);
}

template <typename Model, typename Arguments>
NamedTensors results_of(Model& model, Arguments arguments) {
  using Result = std::remove_cvref_t<decltype(invoke_with(model, arguments))>;
  Flat flat;
  if constexpr (std::is_void_v<Result>) {
    invoke_with(model, arguments);
  } else {
    static_assert(kFlattens<Result>, "braze: return tensors, or standard containers of them");
    flatten(flat, invoke_with(model, arguments));
  }
  TORCH_CHECK(flat.unknown_type.empty(), "braze: the model returns a ", flat.unknown_type,
              ". Return its tensors.");
  return numbered("output_", flat.tensors);
}

template <typename Pointer, typename Arguments>
Contender contender_of(const Pointer& model, const Arguments& arguments) {
  return {[=] { return results_of(*model, arguments); },
          [model, kept = arguments](int64_t times) mutable {
            for (int64_t i = 0; i < times; ++i) invoke_with(*model, kept);
          }};
}

/// The model must outlive the result.
template <typename Model, typename Examples>
Callee callee_of(Model& model, const Examples& examples, const std::vector<Watched>& watch) {
  const auto arguments = as_tuple(examples);
  static_assert(kFlattens<std::remove_const_t<decltype(arguments)>>,
                "braze: example arguments must be tensors, plain values, or standard containers of them");
  Callee callee{.watch = with_model(watch, model)};
  Flat flat;
  flatten(flat, arguments);
  callee.inputs = numbered("input_", flat.tensors);
  callee.call = [&model, arguments, given = flat.tensors](const std::vector<at::Tensor>& inputs) {
    auto replaced = arguments;
    auto old = given.begin();
    auto next = inputs.begin();
    replace_tensors(replaced, [&] { return old++->defined() ? *next++ : at::Tensor(); });
    return results_of(model, std::move(replaced));
  };
  callee.contender = [&model, arguments, watch](std::optional<Mode> mode) {
    if (!mode) return contender_of(&model, arguments);
    using Fast = decltype(compile(model));
    const auto fast = std::make_shared<Fast>(compile(model, {.mode = *mode, .watch = watch}));
    Contender contender = contender_of(fast, arguments);
    contender.stats = [fast] { return fast->stats(); };
    return contender;
  };
  return callee;
}

}  // namespace braze::internal
