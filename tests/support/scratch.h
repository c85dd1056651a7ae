#pragma once

#include <filesystem>
#include <unistd.h>

#include <gtest/gtest.h>

namespace braze::test {

/// A folder that is removed with this object. Only one may exist at a time.
class Scratch {
 public:
  Scratch() { std::filesystem::create_directories(folder_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  std::filesystem::path operator/(const char* name) const { return folder_ / name; }

 private:
  std::filesystem::path folder_ = testing::TempDir() + "braze-scratch-" + std::to_string(getpid());
};

}  // namespace braze::test
