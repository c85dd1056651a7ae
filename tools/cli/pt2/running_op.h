#pragma once

#include <string>

namespace braze::cli {

/// While it lives, Braze's reports on this thread name the graph's op, as they name a line of Python. The op
/// that they find fault with may be only a part of that.
class RunningOp {
 public:
  explicit RunningOp(const std::string& name);
  RunningOp(const RunningOp&) = delete;
  RunningOp& operator=(const RunningOp&) = delete;
  ~RunningOp();

 private:
  const std::string* outer_;
};

}  // namespace braze::cli
