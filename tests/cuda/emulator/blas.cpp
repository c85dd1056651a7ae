// The real cuBLASLt makes and checks the descriptors. This computes from what they say.
#include <array>
#include <cstring>

#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

#include "tests/cuda/emulator/elements.h"

namespace {

using namespace braze::emulator;

constexpr int64_t kMaxBatches = 65535;

template <typename T, typename Getter, typename Handle, typename Attribute>
T get(Getter getter, Handle handle, Attribute attribute) {
  T value{};
  size_t written = 0;
  if (getter(handle, attribute, static_cast<void*>(&value), sizeof(T), &written) != CUBLAS_STATUS_SUCCESS)
    Device::instance().fault("cuBLASLt does not give an attribute");
  return value;
}

/// Column-major, and transposed if asked.
struct Matrix {
  Matrix(const void* data, cublasLtMatrixLayout_t layout, bool transposed)
      : elements{data,
                 get<cudaDataType_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_TYPE)},
        rows(get<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_ROWS)),
        columns(get<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_COLS)),
        batches(get<int32_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)),
        column_stride(get<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_LD)),
        batch_stride(get<int64_t>(cublasLtMatrixLayoutGetAttribute, layout,
                                  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)),
        is_valid(column_stride >= rows && elements.fit(place(batches - 1, rows - 1, columns - 1) + 1)) {
    if (!transposed) return;
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }

  int64_t place(int64_t batch, int64_t row, int64_t column) const {
    return (batch * batch_stride) + (row * row_stride) + (column * column_stride);
  }
  int64_t bytes() const { return batches * rows * columns * static_cast<int64_t>(elements.item_bytes()); }
  double at(int64_t batch, int64_t row, int64_t column) const { return elements[place(batch, row, column)]; }

  Elements elements;
  int64_t rows;
  int64_t columns;
  int64_t batches;
  int64_t row_stride = 1;
  int64_t column_stride;
  int64_t batch_stride;
  bool is_valid;
};

void multiply(const Matrix& a, const Matrix& b, const Elements& bias, const Matrix& result, bool rounds) {
  const auto factor = [&](double value) { return rounds ? to_tf32(value) : value; };
  for (int64_t batch = 0; batch < result.batches; ++batch) {
    for (int64_t column = 0; column < result.columns; ++column) {
      for (int64_t row = 0; row < result.rows; ++row) {
        double sum = 0;
        for (int64_t term = 0; term < a.columns; ++term)
          sum += factor(a.at(batch, row, term)) * factor(b.at(batch, term, column));
        result.elements.set(result.place(batch, row, column), bias.data != nullptr ? sum + bias[row] : sum);
      }
    }
  }
}

cublasStatus_t status_of(CUresult status) {
  return status == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

struct Algorithm {
  std::array<uint32_t, 3> alignments;  ///< What it may count on, for A, B and D.
  int number;
};

/// A handle belongs to a GPU.
cublasLtHandle_t current_handle() {
  static std::array<char, kGpus> handles;
  return reinterpret_cast<cublasLtHandle_t>(&handles.at(Device::current_gpu()));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  LOCK();
  const CUresult status = Device::instance().enter(__func__);
  if (status == CUDA_SUCCESS) ++Device::instance().counts["live"];
  *handle = current_handle();
  return status_of(status);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t /*handle*/) {
  LOCK();
  --Device::instance().counts["live"];
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t preference,
                                              int wanted, cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  LOCK();
  const auto alignment = [&](auto attribute) {
    return get<uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference, attribute);
  };
  Algorithm algorithm = {{alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                          alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
                          alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)}};
  const auto limit = get<uint64_t>(cublasLtMatmulPreferenceGetAttribute, preference,
                                   CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  for (*found = 0; *found < wanted && *found <= kQuickAlgorithm && workspace_bytes_of(*found) <= limit;
       ++*found) {
    algorithm.number = *found;
    results[*found] = {.workspaceSize = workspace_bytes_of(*found), .state = CUBLAS_STATUS_SUCCESS};
    std::memcpy(&results[*found].algo, &algorithm, sizeof(algorithm));
  }
  return status_of(Device::instance().enter(__func__));
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* /*c_data*/,
                              cublasLtMatrixLayout_t c_layout, void* d_data, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* chosen, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  LOCK();
  Device& device = Device::instance();
  if (const CUresult status = device.enter(__func__); status != CUDA_SUCCESS) return status_of(status);
  const auto setting = [&](auto attribute) {
    return get<int32_t>(cublasLtMatmulDescGetAttribute, operation, attribute);
  };
  const Matrix a(a_data, a_layout, setting(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T);
  const Matrix b(b_data, b_layout, setting(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T);
  const Matrix d(d_data, d_layout, false);
  const int32_t epilogue = setting(CUBLASLT_MATMUL_DESC_EPILOGUE);
  const Elements bias{
      epilogue == CUBLASLT_EPILOGUE_BIAS
          ? get<const void*>(cublasLtMatmulDescGetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER)
          : nullptr,
      d.elements.type};
  const auto scale_type = static_cast<cudaDataType_t>(setting(CUBLASLT_MATMUL_DESC_SCALE_TYPE));
  const int32_t compute = setting(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  if (compute == CUBLAS_COMPUTE_32F_FAST_TF32) ++device.counts["TF32 matmul"];

  Algorithm algorithm{};
  std::memcpy(&algorithm, chosen, sizeof(algorithm));
  const auto is_aligned = [](const Matrix& matrix, uint32_t bytes) {
    return (reinterpret_cast<uintptr_t>(matrix.elements.data) |
            (matrix.batch_stride * matrix.elements.item_bytes())) %
               bytes ==
           0;
  };
  const bool shapes_fit = a.is_valid && b.is_valid && d.is_valid && a.rows == d.rows &&
                          b.columns == d.columns && a.columns == b.rows && a.batches == d.batches &&
                          b.batches == d.batches && d.batches <= kMaxBatches;
  const bool types_fit = a.elements.type == b.elements.type &&
                         (compute == CUBLAS_COMPUTE_64F) == (a.elements.type == CUDA_R_64F) &&
                         scale_type == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F) &&
                         (d.elements.type == scale_type ||
                          (d.elements.type == a.elements.type && compute == CUBLAS_COMPUTE_32F)) &&
                         Matrix(d_data, c_layout, false).elements.type == d.elements.type;
  const bool memory_fits =
      is_aligned(a, algorithm.alignments[0]) && is_aligned(b, algorithm.alignments[1]) &&
      is_aligned(d, algorithm.alignments[2]) && workspace_bytes >= workspace_bytes_of(algorithm.number) &&
      device.holds(workspace, workspace_bytes) && reinterpret_cast<uintptr_t>(workspace) % 256 == 0 &&
      (epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
       (bias.fit(d.rows) && reinterpret_cast<uintptr_t>(bias.data) % algorithm.alignments[2] == 0));
  if (handle != current_handle() || !shapes_fit || !types_fit || !memory_fits ||
      Elements{alpha, scale_type}[0] != 1 || Elements{beta, scale_type}[0] != 0)
    return CUBLAS_STATUS_INVALID_VALUE;
  // The real one, too, may take another kernel for operands that are better aligned.
  const bool is_in_pairs =
      device.is_on("clusters_follow_addresses") && reinterpret_cast<uintptr_t>(b_data) % 32 == 0;
  return status_of(
      enqueue_algorithm(stream,
                        {"matmul", algorithm.number, workspace, workspace_bytes,
                         a.bytes() + b.bytes() + d.bytes(), is_in_pairs ? 2U : 1U},
                        [=] { multiply(a, b, bias, d, compute == CUBLAS_COMPUTE_32F_FAST_TF32); }));
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
