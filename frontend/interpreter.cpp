#include "frontend/interpreter.h"

#include <braze/internal/interpreter.h>

namespace braze::internal {
namespace {

std::atomic<const Interpreter*> current_interpreter = nullptr;

}  // namespace

void set_interpreter(const Interpreter* interpreter) { current_interpreter = interpreter; }

InterpreterUnlocked::InterpreterUnlocked() {
  if (const Interpreter* interpreter = current_interpreter) state_ = interpreter->unlock();
}

InterpreterUnlocked::~InterpreterUnlocked() {
  if (state_ != nullptr) current_interpreter.load()->relock(state_);
}

const c10::StorageImpl& whole_storage(const c10::StorageImpl& storage) {
  const Interpreter* interpreter = current_interpreter;
  if (interpreter == nullptr || storage.data_ptr().get_deleter() != interpreter->slice_deleter)
    return storage;
  return whole_storage(*static_cast<const c10::StorageImpl*>(storage.data_ptr().get_context()));
}

std::string user_line() {
  const Interpreter* interpreter = current_interpreter;
  return interpreter != nullptr ? interpreter->user_line() : "";
}

}  // namespace braze::internal
