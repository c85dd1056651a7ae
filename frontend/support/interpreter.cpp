#include "frontend/support/interpreter.h"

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
  const c10::StorageImpl* whole = &storage;
  while (interpreter != nullptr && whole->data_ptr().get_deleter() == interpreter->slice_deleter)
    whole = static_cast<const c10::StorageImpl*>(whole->data_ptr().get_context());
  return *whole;
}

std::string at_user_line() {
  const Interpreter* interpreter = current_interpreter;
  const std::string line = interpreter != nullptr ? interpreter->user_line() : "";
  return line.empty() ? "" : " (" + line + ")";
}

bool is_in_optimizer() {
  const Interpreter* interpreter = current_interpreter;
  return interpreter != nullptr && interpreter->is_in_optimizer();
}

}  // namespace braze::internal
