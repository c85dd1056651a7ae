#pragma once

#include <iostream>
#include <span>

#include <c10/util/Exception.h>

namespace braze::benchmarks {

/// Answers --help, and turns an exception from `run(arguments)` into one line and an exit status.
template <typename Run>
int run_program(const char* name, const char* usage, int argc, char** argv, const Run& run) noexcept {
  try {
    const std::span<char*> words(argv + 1, argv + argc);
    if (std::ranges::any_of(words, [](std::string_view word) { return word == "--help" || word == "-h"; })) {
      std::cout << usage;
    } else {
      run(words);
    }
    return 0;
  } catch (const c10::Error& error) {
    std::cerr << name << ": " << error.what_without_backtrace() << '\n';
  } catch (const std::exception& error) {
    std::cerr << name << ": " << error.what() << '\n';
  }
  return 1;
}

}  // namespace braze::benchmarks
