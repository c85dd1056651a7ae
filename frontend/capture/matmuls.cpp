#include "frontend/capture/matmuls.h"

namespace braze::internal {
namespace {

constexpr int64_t kBytesBeyondCaches = 32 << 20;
constexpr int64_t kMostSequences = 64;
constexpr double kProductsPerSecond = 5e10;

/// Pixels reuse their filters, whatever a classifier after them does.
bool filters_pictures(const RecordedOp* op) {
  return op->info->name.ends_with("convolution") && op->arguments[1].tensors.front().sizes.size() > 3;
}

/// Whether it has a tensor of the shape [sequences, 1, features].
bool has_one_token_each(const Record& record, int64_t sequences) {
  bool found = false;
  for (const RecordedOp* op : record) {
    op->for_each_tensor([&](const TensorRef& tensor) {
      const ir::Shape& sizes = tensor.sizes;
      found = found || (sizes.size() == 3 && sizes[0].hint() == sequences && sizes[1] == 1 && sizes[2] != 1);
    });
  }
  return found;
}

}  // namespace

std::vector<Matmul> matmuls_of(const Record& record) {
  std::vector<Matmul> matmuls;
  for (const RecordedOp* op : record) {
    const std::string& name = op->info->name;
    const auto add = [&](size_t first) {
      const Matmul matmul{op->arguments[first].tensors.front(), op->arguments[first + 1].tensors.front()};
      if (matmul.rows.has_data() && matmul.weight.has_data()) matmuls.push_back(matmul);
    };
    if (name == "aten::addmm" || name == "aten::_addmm_activation") add(1);
    if (name == "aten::mm" || name == "aten::_int_mm" ||
        (name.starts_with("aten::_weight_int") && name.find("pack_mm") != std::string::npos))
      add(0);
  }
  return matmuls;
}

bool is_decoding_step(const Record& record) {
  int64_t bytes = 0;
  int64_t rows = 0;
  for (const Matmul& matmul : matmuls_of(record)) {
    rows = std::max(rows, matmul.rows.sizes.front().hint());
    bytes +=
        ir::product(matmul.weight.sizes).hint() * static_cast<int64_t>(c10::elementSize(matmul.weight.dtype));
  }
  return bytes >= kBytesBeyondCaches && rows <= kMostSequences &&
         std::ranges::none_of(record, filters_pictures) && (rows == 1 || has_one_token_each(record, rows));
}

double least_seconds(const Record& record, int threads) {
  double products = 0;
  for (const Matmul& matmul : matmuls_of(record))
    products += static_cast<double>(matmul.rows.sizes.front().hint()) *
                static_cast<double>(ir::product(matmul.weight.sizes).hint());
  return products / (kProductsPerSecond * threads);
}

}  // namespace braze::internal
