#pragma once

#include <optional>
#include <string>
#include <vector>

// This header keeps LibTorch apart from the argument parser, which halves the time that either takes to
// compile.
namespace braze::cli {

/// Those of all commands.
struct Arguments {
  std::string file;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> modes;
  std::string target = "host";
  std::string emit = "so";
  std::string name;
  std::string weights;
  std::string trace;
  int threads = 0;
  int rounds = 9;
  int calls = 20;
  bool json = false;
};

void compile(const Arguments& arguments);
void run(const Arguments& arguments);
void inspect(const Arguments& arguments);
void bench(const Arguments& arguments);
void profile(const Arguments& arguments);

/// Replaces control characters, so that a name from a file can neither break a line nor steer the terminal.
std::string printable(std::string text);

}  // namespace braze::cli
