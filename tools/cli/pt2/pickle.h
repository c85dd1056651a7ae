#pragma once

#include "tools/cli/files.h"

namespace braze::cli {

/// A pickle as plain data. A call in it is only written down: nothing is looked up or run.
class Pickle {
 public:
  struct Value {
    enum class Kind : uint8_t { Other, Integer, Text, Global, Sequence, Dict, Call };

    Kind kind = Kind::Other;
    int64_t integer = 0;
    std::string text;  ///< Of a global: "module.name".
    /// Of a dict: keys and values in turns. Of a call: the callee, the arguments, and any items put into it.
    std::vector<const Value*> items;
  };

  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Value& root() const { return *root_; }

 private:
  std::deque<Value> values_;
  const Value* root_;
};

}  // namespace braze::cli
