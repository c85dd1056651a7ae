// Internal: calls that may skip their host code.
#pragma once

#include <typeinfo>

#include <braze/internal/call.h>

namespace braze::internal {

/// What one parameter's Adam or AdamW update depends on.
struct AdamSettings {
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  /// The step count: C++ optimizers keep an integer, Python's a tensor.
  std::variant<int64_t*, at::Tensor> count;
};

/// What the known modules and optimizers hold after a call.
struct Training {
  std::vector<at::Tensor> parameters;
  std::vector<std::pair<at::Tensor, std::optional<AdamSettings>>> optimized;
  /// Why the call cannot be replayed, if the caller knows a reason.
  std::string obstacle;
};

/// The results of a call: its tensors, and whatever the caller needs to put them back into their containers.
struct Results {
  Flat flat;
  std::shared_ptr<const void> form;
};

/// False if this call has to run its host code whatever its arguments are.
BRAZE_EXPORT bool may_skip(const std::shared_ptr<Function>& function);

/// For when the meaning of the guards' keys has changed.
BRAZE_EXPORT void forget_replays(const std::shared_ptr<Function>& function);

/// One call that is either replayed, or run by the caller, perhaps under observation.
class Attempt {
 public:
  /// The first `argument_count` tensors of `guards` are the call's arguments; the others are watched state.
  BRAZE_EXPORT Attempt(std::shared_ptr<Function> function, Flat guards, size_t argument_count);

  /// Set if the call was replayed, and so is over.
  std::optional<Results>& replayed() { return replayed_; }
  /// If there is one, the caller passes it to Call and then calls learn().
  Observer* observer() const { return observer_.get(); }
  /// `guards` are made as before the call.
  BRAZE_EXPORT void learn(Flat guards, const Results& results, const Training& training);

 private:
  std::shared_ptr<Function> function_;
  std::shared_ptr<Observer> observer_;
  std::optional<Results> replayed_;
  bool checks_for_drift_ = false;
};

/// These two cover Options::watch.
BRAZE_EXPORT void add_watched(const std::shared_ptr<Function>& function, Flat& guards);
BRAZE_EXPORT Training watched_training(const std::shared_ptr<Function>& function);

BRAZE_EXPORT void note_unknown_type(const std::shared_ptr<Function>& function, const std::type_info& type);

template <typename Result, typename Body, typename... Arguments>
Result replay_or_capture(const std::shared_ptr<Function>& function, const Body& body,
                         const std::tuple<Arguments...>& arguments) {
  size_t argument_count = 0;
  const auto guards = [&] {
    Flat flat;
    flat.add_identity(&typeid(Body));
    flatten(flat, arguments);
    argument_count = flat.tensors.size();
    add_watched(function, flat);
    return flat;
  };
  Flat before = guards();
  Attempt attempt(function, std::move(before), argument_count);
  if (std::optional<Results>& results = attempt.replayed()) {
    Result result = *static_cast<const Result*>(results->form.get());
    auto next = results->flat.tensors.begin();
    replace_tensors(result, [&] { return std::move(*next++); });
    return result;
  }
  Result result = capture(function, body, guards, attempt.observer());
  if (attempt.observer() != nullptr) {
    Results results;
    flatten(results.flat, result);
    const auto form = std::make_shared<Result>(result);
    // An IValue that holds an undefined tensor cannot tell its type.
    if (results.flat.unknown_type.empty()) replace_tensors(*form, [] { return at::empty({0}); });
    results.form = form;
    attempt.learn(guards(), results, watched_training(function));
  }
  return result;
}

/// Has the effects of `body`, which passes on `arguments`.
template <typename Body, typename... Arguments>
decltype(auto) call(const std::shared_ptr<Function>& function, const Body& body, Arguments&&... arguments) {
  using Result = decltype(body());
  if constexpr ((kFlattens<std::remove_cvref_t<Arguments>> && ...) &&
                (std::is_void_v<Result> || kFlattens<Result>)) {
    if (may_skip(function)) {
      // Copies those that the body may move from.
      const std::tuple<Arguments...> kept(arguments...);
      if constexpr (std::is_void_v<Result>) {
        replay_or_capture<std::tuple<>>(function, [&] { return body(), std::tuple(); }, kept);
        return;
      } else {
        return replay_or_capture<Result>(function, body, kept);
      }
    }
  } else if (may_skip(function)) {
    note_unknown_type(function, typeid(Result (*)(Arguments...)));
  }
  return capture(function, body, [&] {
    Flat flat;
    [[maybe_unused]] const auto add = [&]<typename T>(const T& argument) {
      if constexpr (kFlattens<T>) flatten(flat, argument);
    };
    (add(arguments), ...);
    return flat;
  });
}

}  // namespace braze::internal
