// Internal: anything under braze::internal may change in any release.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <variant>

#include <braze/internal/flat.h>
#include <braze/options.h>
#include <braze/stats.h>

namespace braze::internal {

class Attempt;
class Function;
class Recorder;

BRAZE_EXPORT std::shared_ptr<Function> create_function(const Options& options);
BRAZE_EXPORT Stats stats(const std::shared_ptr<Function>& function);
BRAZE_EXPORT void wait(const std::shared_ptr<Function>& function);
BRAZE_EXPORT std::string explain(const std::shared_ptr<Function>& function);

/// Captures the ops that this thread runs until finish().
class Call {
 public:
  /// `arguments` is asked only once calls have begun to differ all the time.
  BRAZE_EXPORT Call(const std::shared_ptr<Function>& function, c10::function_ref<Flat()> arguments,
                    const Attempt* attempt);

  /// Runs the pending ops.
  BRAZE_EXPORT void finish();
  /// Has the part of a later backward pass that this call added to `result`'s history compiled.
  BRAZE_EXPORT void add_result(const at::Tensor& result) const;
  BRAZE_EXPORT void add_result(const c10::IValue& result) const;

 private:
  std::shared_ptr<Function> function_;
  std::shared_ptr<Recorder> recorder_;
  uint64_t first_autograd_node_ = 0;
  bool had_backward_threads_ = true;
};

/// Tensors in other types are correct too, but their backward pass runs eagerly.
template <typename T>
void add_results(const Call& call, const T& value) {
  const auto add_each = [&](const auto&... items) { (add_results(call, items), ...); };
  if constexpr (std::same_as<T, at::Tensor> || std::same_as<T, c10::IValue>) {
    call.add_result(value);
  } else if constexpr (requires { typename std::tuple_size<T>::type; }) {
    std::apply(add_each, value);
  } else if constexpr (requires { value.has_value() ? &*value : nullptr; }) {
    if (value.has_value()) add_results(call, *value);
  } else if constexpr (requires { value.valueless_by_exception(); }) {
    std::visit(add_each, value);
  } else if constexpr (std::ranges::forward_range<const T>) {
    using Item = std::ranges::range_value_t<const T>;
    if constexpr (std::is_class_v<Item> && !std::same_as<Item, T>) {
      for (const auto& item : value) add_results(call, item);
    }
  }
}

template <typename Body>
decltype(auto) capture(const std::shared_ptr<Function>& function, const Body& body,
                       c10::function_ref<Flat()> arguments, const Attempt* attempt = nullptr) {
  Call call(function, arguments, attempt);
  const auto run = [&]() -> decltype(auto) {
    try {
      return body();
    } catch (...) {
      // Eager would have run the ops that came before the exception.
      call.finish();
      throw;
    }
  };
  if constexpr (std::is_void_v<decltype(body())>) {
    run();
    call.finish();
  } else {
    decltype(auto) result = run();
    call.finish();
    add_results(call, result);
    return result;
  }
}

}  // namespace braze::internal
