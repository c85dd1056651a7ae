#include "tools/cli/files.h"

#include <c10/util/safe_numerics.h>

namespace braze::cli {

std::string message_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch != nullptr ? from_torch->what_without_backtrace() : error.what();
}

bool is_lack_of_memory(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return true;
  // LibTorch's allocator has no type of error for this, and TorchScript keeps only the text of any.
  const std::string text = message_of(error);
  return std::ranges::any_of(std::array{"DefaultCPUAllocator: ", "std::bad_alloc"},
                             [&](const char* sign) { return text.find(sign) != std::string::npos; });
}

void pass_on_lack_of_memory(const std::exception& error) {
  if (is_lack_of_memory(error)) throw std::bad_alloc();
}

std::string cause_of(const std::exception& error) {
  pass_on_lack_of_memory(error);
  std::string text = message_of(error);
  text.erase(text.find_last_not_of(" \n") + 1);
  // TorchScript puts a listing of its code first.
  if (text.find("Traceback of TorchScript") != std::string::npos) text.erase(0, text.rfind('\n') + 1);
  if (text.starts_with("[json.exception")) text.erase(0, text.find("] ") + 2);
  text.erase(0, text.find_first_not_of(" \n"));
  text.erase(std::min({text.find('\n'), text.find(". "), text.size(), size_t{300}}));
  return text.substr(0, text.find_last_not_of(". :") + 1);
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t number = 0;
  std::ranges::copy(bytes.substr(0, sizeof(number)), reinterpret_cast<char*>(&number));
  return number;
}

std::string read_file(const Path& path, size_t at_most) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string contents;
  std::vector<char> piece(1 << 16);
  while (file && contents.size() < at_most && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0)
    contents.append(piece.data(), std::fread(piece.data(), 1,
                                             std::min(piece.size(), at_most - contents.size()), file.get()));
  if (!file || std::ferror(file.get()) != 0)
    fail(std::generic_category().message(errno), ". Check the path.");
  return contents;
}

Json parse_json(std::string_view text) {
  if (text.size() > kMaxJsonBytes) fail("its JSON passes the limit of 256 MiB. Use a smaller model.");
  // Copying or comparing a value recurses.
  return Json::parse(text, [](int depth, Json::parse_event_t, const Json&) {
    if (depth > kMaxJsonDepth)
      fail("its JSON is nested more than ", kMaxJsonDepth, " deep. Write the file again.");
    return true;
  });
}

int64_t checked_bytes(c10::IntArrayRef shape, c10::ScalarType dtype) {
  if (std::ssize(shape) > kMaxRank)
    fail("a tensor has ", shape.size(), " dims. The limit is ", kMaxRank, ".");
  auto bytes = static_cast<int64_t>(c10::elementSize(dtype));
  for (const int64_t size : shape) {
    if (size < 0 || c10::mul_overflows(bytes, std::max<int64_t>(size, 1), &bytes) || bytes > kMaxTensorBytes)
      fail("a tensor has the shape ", shape, ". Sizes must not be negative, and the limit is 64 GiB.");
  }
  return std::ranges::find(shape, 0) != shape.end() ? 0 : bytes;
}

at::Tensor tensor_from(std::string_view bytes, c10::IntArrayRef shape, c10::ScalarType dtype) {
  const at::Tensor tensor = at::empty(shape, dtype == c10::kBool ? c10::kByte : dtype);
  std::ranges::copy(bytes, static_cast<char*>(tensor.mutable_data_ptr()));
  return dtype == c10::kBool ? tensor.ne(0) : tensor;
}

}  // namespace braze::cli
