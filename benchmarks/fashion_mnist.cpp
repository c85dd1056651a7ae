#include "benchmarks/fashion_mnist.h"

#include <arpa/inet.h>
#include <zlib.h>

namespace braze::benchmarks {
namespace {

constexpr int64_t kSide = 28;
constexpr int64_t kClasses = 10;
constexpr int64_t kMostItems = 1000000;
constexpr double kPixelMean = 72.94;
constexpr double kPixelDeviation = 90.02;

/// An IDX file of bytes: a type code, a big-endian size for each dim, and the data.
torch::Tensor read_idx(const std::filesystem::path& path, const std::vector<int64_t>& item_shape) {
  constexpr int64_t kBytesCode = 0x800;
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), &gzclose);
  TORCH_CHECK(file != nullptr, "cannot open ", path, ". On Debian, install dataset-fashion-mnist.");
  const auto read = [&](void* data, size_t bytes) {
    TORCH_CHECK(gzfread(data, 1, bytes, file.get()) == bytes, path, " is cut short or damaged.");
  };
  const auto read_number = [&]() -> int64_t {
    uint32_t number = 0;
    read(&number, sizeof(number));
    return ntohl(number);
  };
  bool expected = read_number() == kBytesCode + 1 + std::ssize(item_shape);
  std::vector<int64_t> shape = {read_number()};
  for (const int64_t size : item_shape) expected = expected && shape.emplace_back(read_number()) == size;
  TORCH_CHECK(expected && shape.front() > 0 && shape.front() <= kMostItems, path,
              " is not a Fashion-MNIST file.");
  torch::Tensor data = torch::empty(shape, torch::kByte);
  read(data.data_ptr(), data.nbytes());
  return data;
}

}  // namespace

Batch load_fashion_mnist(const std::filesystem::path& folder, const std::string& part) {
  const torch::Tensor images = read_idx(folder / (part + "-images-idx3-ubyte.gz"), {kSide, kSide});
  const torch::Tensor labels = read_idx(folder / (part + "-labels-idx1-ubyte.gz"), {}).to(torch::kLong);
  TORCH_CHECK(labels.size(0) == images.size(0) && labels.max().item<int64_t>() < kClasses, "the ", part,
              " labels in ", folder, " do not belong to its images.");
  return {images.unsqueeze(1).to(torch::kFloat).sub_(kPixelMean).div_(kPixelDeviation), labels};
}

}  // namespace braze::benchmarks
