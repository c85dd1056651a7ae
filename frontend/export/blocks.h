#pragma once

#include "codegen/library/package.h"
#include "frontend/capture/slots.h"

namespace braze::internal {

/// Throws for a type that the C interface lacks.
runtime::TensorType type_of(const std::string& name, const at::Tensor& tensor);

/// Gathers the memory that a library keeps. Each storage becomes one block, of just the part that is used.
class Blocks {
 public:
  explicit Blocks(codegen::Package& package) : package_(package) {}

  /// Makes the tensor readable and writable under this name, or a like one if that is taken.
  void add_state(std::string name, const at::Tensor& tensor, bool is_listed = true);
  /// Binds the graph's next argument to the bytes [first, end) of the storage.
  void add_argument(const c10::Storage& storage, int64_t first, int64_t end, bool is_written);
  /// Copies what the storages hold now.
  void finish();

 private:
  struct Part {
    c10::Storage storage;
    int64_t first = INT64_MAX;
    int64_t end = 0;
  };

  int64_t cover(const c10::Storage& storage, int64_t first, int64_t end);

  codegen::Package& package_;
  std::vector<Part> parts_;
  std::unordered_map<const c10::StorageImpl*, int64_t> numbers_;
  std::set<std::string> names_;
};

}  // namespace braze::internal
