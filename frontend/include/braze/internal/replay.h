// Internal: calls that may skip their host code.
#pragma once

#include <functional>
#include <span>
#include <typeinfo>

#include <braze/internal/call.h>

namespace braze::internal {

class Observer;
class Plan;
struct Inputs;
struct Training;

/// Lets a replayed call run after all, for a backward pass that needs its true history.
struct HostCode {
  /// Nothing if they fail.
  std::function<std::optional<Flat>()> guards;
  /// Gives the tensors among its results.
  std::function<std::vector<at::Tensor>()> run;
};

/// The results of a call: its tensors, and whatever the caller needs to put them back into their containers.
struct Results {
  Flat flat;
  std::shared_ptr<const void> form;
  /// Set by a replay whose host code would have changed the guards' numbers: gives the new for the old.
  std::function<std::vector<HostNumber>(std::span<const HostNumber>)> update;
  /// Set by a replay whose result has a backward pass to come. The caller fills it in.
  HostCode* host_code = nullptr;
};

/// False if this call has to run its host code whatever its arguments are.
BRAZE_EXPORT bool may_skip(const std::shared_ptr<Function>& function);

/// One call that is either replayed, or run by the caller, perhaps under observation.
class Attempt {
 public:
  /// The first `argument_count` tensors of `guards` are the call's arguments; the others are watched state.
  /// `is_familiar` says that a call like it has just come, with other guards.
  BRAZE_EXPORT Attempt(std::shared_ptr<Function> function, Flat guards, size_t argument_count,
                       bool is_familiar = false);

  /// Set if the call was replayed, and so is over.
  std::optional<Results>& replayed() { return replayed_; }
  /// If so, the caller passes it to Call and then calls learn().
  bool is_observed() const { return observer_ != nullptr; }
  bool checks_for_drift() const { return checks_for_drift_; }
  bool keys_keep_changing() const { return keys_keep_changing_; }
  /// `guards` are made as before the call. Without `training`, that of Options::watch counts.
  BRAZE_EXPORT void learn(Flat guards, const Results& results, const Training* training = nullptr);

 private:
  friend class Call;

  /// Returns false if another plan may fit.
  bool follow(const std::shared_ptr<const Plan>& plan, Inputs& inputs, bool is_due_for_check);

  std::shared_ptr<Function> function_;
  std::shared_ptr<Observer> observer_;
  std::optional<Results> replayed_;
  bool observes_ = false;
  bool checks_for_drift_ = false;
  bool keys_keep_changing_ = false;
};

/// Covers Options::watch.
BRAZE_EXPORT void add_watched(const std::shared_ptr<Function>& function, Flat& guards);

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
  Result result = capture(function, body, guards, &attempt);
  if (attempt.is_observed()) {
    Results results;
    flatten(results.flat, result);
    const auto form = std::make_shared<Result>(result);
    // An IValue that holds an undefined tensor cannot tell its type.
    if (results.flat.unknown_type.empty()) replace_tensors(*form, [] { return at::empty({0}); });
    results.form = form;
    attempt.learn(guards(), results);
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
