#pragma once

#include <filesystem>
#include <string>

#include <ATen/core/Tensor.h>
#include <nlohmann/json.hpp>

// What the readers share. Each error is a std::runtime_error that gives a cause and a remedy.
namespace braze::cli {

using Path = std::filesystem::path;
using Json = nlohmann::json;

inline constexpr int64_t kMaxRank = 32;
inline constexpr int64_t kMaxTensorBytes = int64_t{64} << 30;
inline constexpr size_t kMaxJsonBytes = size_t{256} << 20;
inline constexpr int kMaxJsonDepth = 200;

/// An error that needs no further explanation.
struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};

template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Refusal(c10::str(parts...));
}

/// Without LibTorch's backtrace.
std::string message_of(const std::exception& error);

/// Whether an allocation has failed, of C++ or of LibTorch.
bool is_lack_of_memory(const std::exception& error);
/// Throws std::bad_alloc if that is what the error comes down to, so that no file gets the blame.
void pass_on_lack_of_memory(const std::exception& error);

/// The first sentence of an error from LibTorch or another library, without its full stop. A lack of memory
/// is passed on instead.
std::string cause_of(const std::exception& error);

/// Runs `work`, and puts the path before any error.
template <typename Work>
decltype(auto) about(const Path& path, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    pass_on_lack_of_memory(error);
    fail(path.string(), ": ", message_of(error));
  }
}

/// Takes up to eight bytes.
uint64_t little_endian(std::string_view bytes);

std::string read_file(const Path& path, size_t at_most = SIZE_MAX);

/// Throws Json::exception for what is no JSON.
Json parse_json(std::string_view text);

/// Throws for a shape that passes the limits.
int64_t checked_bytes(c10::IntArrayRef shape, c10::ScalarType dtype);

/// A dense tensor with a copy of the bytes, which must be as many as it needs.
at::Tensor tensor_from(std::string_view bytes, c10::IntArrayRef shape, c10::ScalarType dtype);

}  // namespace braze::cli
