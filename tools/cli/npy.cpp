#include <charconv>

#include "tools/cli/tensor_files.h"

namespace braze::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxHeaderBytes = 1 << 16;
constexpr size_t kAlignment = 64;
constexpr std::pair<std::string_view, c10::ScalarType> kCodes[] = {
    {"b1", c10::kBool}, {"u1", c10::kByte}, {"i1", c10::kChar},  {"i2", c10::kShort}, {"i4", c10::kInt},
    {"i8", c10::kLong}, {"f2", c10::kHalf}, {"f4", c10::kFloat}, {"f8", c10::kDouble}};

[[noreturn]] void fail_on_header() {
  fail("the .npy header is damaged. Save the array again with numpy.save.");
}

/// The header is a dict in Python's syntax.
class Header {
 public:
  explicit Header(std::string_view text) : rest_(text) {
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      read_value(key);
      accept(",");
    }
    if (code.empty() || !has_order_ || !has_shape_) fail_on_header();
  }

  std::string_view code;
  bool is_fortran = false;
  std::vector<int64_t> shape;

 private:
  void read_value(std::string_view key) {
    if (key == "descr") {
      if (accept("[")) fail("the array has fields. Save one of plain numbers.");
      code = quoted();
    } else if (key == "fortran_order") {
      has_order_ = true;
      is_fortran = accept("True");
      if (!is_fortran) expect("False");
    } else if (key == "shape" && !std::exchange(has_shape_, true)) {
      for (expect("("); !accept(")"); accept(",")) {
        const auto [end, error] =
            std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
        if (error != std::errc()) fail_on_header();
        rest_.remove_prefix(end - rest_.data());
        accept("L");
      }
    } else {
      fail_on_header();
    }
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\n")));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) fail_on_header();
  }
  std::string_view quoted() {
    const char quote = accept("\"") ? '"' : (expect("'"), '\'');
    const size_t end = rest_.find(quote);
    if (end == std::string_view::npos) fail_on_header();
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  std::string_view rest_;
  bool has_order_ = false;
  bool has_shape_ = false;
};

std::string_view take(std::string_view& file, size_t bytes) {
  if (file.size() < bytes) fail("the .npy file is truncated. Save or copy it again.");
  return std::exchange(file, file.substr(bytes)).substr(0, bytes);
}

}  // namespace

at::Tensor parse_npy(std::string_view file) {
  if (file.empty()) fail("the file is empty. Save an array to it with numpy.save.");
  if (!file.starts_with(kMagic.substr(0, file.size())))
    fail("this is no .npy file. Save one array with numpy.save.");
  const int version = static_cast<unsigned char>(take(file, kMagic.size() + 2)[kMagic.size()]);
  if (version < 1 || version > 3)
    fail("the .npy file has version ", version, ". Save it with version 1, 2 or 3.");
  uint32_t header_bytes = 0;
  std::ranges::copy(take(file, version == 1 ? 2 : 4), reinterpret_cast<char*>(&header_bytes));
  if (header_bytes > kMaxHeaderBytes) fail_on_header();
  Header header(take(file, header_bytes));

  const bool has_byte_order = std::string_view("<>|=").find(header.code.front()) != std::string_view::npos;
  const auto* known = std::ranges::find(kCodes, header.code.substr(has_byte_order ? 1 : 0),
                                        [](const auto& entry) { return entry.first; });
  if (known == std::end(kCodes))
    fail("the array has the type '", header.code, "', which no library takes. Convert it with astype().");
  std::string bytes(take(file, checked_bytes(header.shape, known->second)));
  const auto item_bytes = static_cast<int64_t>(c10::elementSize(known->second));
  for (auto item = bytes.begin(); header.code.front() == '>' && item != bytes.end(); item += item_bytes)
    std::reverse(item, item + item_bytes);
  if (!header.is_fortran) return tensor_from(bytes, header.shape, known->second);
  std::vector<int64_t> order(header.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::reverse(header.shape);
  return tensor_from(bytes, header.shape, known->second).permute(order).contiguous();
}

std::string format_npy(const at::Tensor& tensor) {
  const at::Tensor dense =
      (tensor.scalar_type() == c10::kBFloat16 ? tensor.to(c10::kFloat) : tensor).contiguous();
  const auto* known =
      std::ranges::find(kCodes, dense.scalar_type(), [](const auto& entry) { return entry.second; });
  std::string header = c10::str("{'descr': '", dense.itemsize() == 1 ? '|' : '<', known->first,
                                "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : dense.sizes()) header += std::to_string(size) + ", ";
  header += "), }";
  std::string file = std::string(kMagic) + std::string("\1\0\0\0", 4);
  header.append(kAlignment - 1 - ((file.size() + header.size()) % kAlignment), ' ').push_back('\n');
  const auto header_bytes = static_cast<uint16_t>(header.size());
  std::memcpy(&file[kMagic.size() + 2], &header_bytes, sizeof(header_bytes));
  const auto* data = static_cast<const char*>(dense.const_data_ptr());
  return file.append(header).append(data, data + dense.nbytes());
}

}  // namespace braze::cli
