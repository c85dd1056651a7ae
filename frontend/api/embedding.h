#pragma once

#include <braze/internal/replay.h>

// What the Python package needs beyond the functions that the C++ templates call.
namespace braze::internal {

/// The caller guards all that the host code reads and does.
BRAZE_EXPORT std::shared_ptr<Function> create_guarded_function(Mode mode, bool forbids_breaks,
                                                               std::optional<bool> dynamic);

/// Whether this thread is inside a call of the function, or of any if that is null.
BRAZE_EXPORT bool is_running(const std::shared_ptr<Function>& function);

/// Whether any of its calls could be replayed so far.
BRAZE_EXPORT bool has_plans(const std::shared_ptr<Function>& function);

/// Counts a call for which the caller has no guards, and so makes no Attempt.
BRAZE_EXPORT void count_unguarded_call(const std::shared_ptr<Function>& function);

/// Those that this thread's call has taken from tensors so far, if it is observed or exported.
BRAZE_EXPORT std::span<const HostNumber> values_read();

/// Adds a sentence to explain().
BRAZE_EXPORT void add_note(const std::shared_ptr<Function>& function, std::string note);

/// Tells explain() why the host code is not skipped.
BRAZE_EXPORT void note_refusal(const std::shared_ptr<Function>& function, const std::string& why);

/// The host is about to use a CUDA stream without an op, which a replay would leave out. What `follows_ops`
/// has to come after those that this thread has pending.
BRAZE_EXPORT void before_stream_work(bool follows_ops);

}  // namespace braze::internal
