// cuBLASLt's matrices are column-major, so it is asked for the transposed result: rhs' times lhs'.
#include <stdexcept>

#include "runtime/cuda/library_calls.h"

namespace braze::runtime::cuda {
namespace {

// What NVIDIA recommends for Hopper.
constexpr uint64_t kMaxWorkspaceBytes = 32 << 20;
constexpr uint64_t kFullAlignment = 256;
constexpr cudaDataType_t kTypes[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
constexpr int64_t kBytes[] = {2, 2, 4, 8};

template <typename Setter, typename Handle, typename Attribute, typename Value>
void set(const Setter& setter, const Handle& handle, Attribute attribute, Value value) {
  setter(handle.get(), attribute, static_cast<const void*>(&value), sizeof(Value));
}

struct Side {
  Side(const Matrix& matrix, int64_t rows, int64_t columns, int64_t batches, Real type, CUdeviceptr buffer)
      : operation(matrix.column_stride == 1 ? CUBLAS_OP_N : CUBLAS_OP_T) {
    const int64_t bytes = kBytes[static_cast<size_t>(type)];
    const bool is_row_major = operation == CUBLAS_OP_N;
    const int64_t leading = is_row_major ? matrix.row_stride : matrix.column_stride;
    data = to_pointer(buffer + (matrix.offset * bytes));
    layout = make_owned(blas().cublasLtMatrixLayoutDestroy, blas().cublasLtMatrixLayoutCreate,
                        kTypes[static_cast<size_t>(type)], is_row_major ? columns : rows,
                        is_row_major ? rows : columns, leading);
    uint64_t steps = kFullAlignment | (buffer + (matrix.offset * bytes));
    if (batches > 1) {
      set(blas().cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
          static_cast<int32_t>(batches));
      set(blas().cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          matrix.batch_stride);
      steps |= matrix.batch_stride * bytes;
    }
    alignment = steps & -steps;
  }

  int32_t operation;
  void* data;
  Owned<cublasLtMatrixLayout_t> layout;
  uint32_t alignment;
};

Owned<cublasLtMatmulPreference_t> preference_for(const Side& first, const Side& second, const Side& result) {
  auto preference = make_owned(blas().cublasLtMatmulPreferenceDestroy, blas().cublasLtMatmulPreferenceCreate);
  const auto& setter = blas().cublasLtMatmulPreferenceSetAttribute;
  set(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
  set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, first.alignment);
  set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, second.alignment);
  set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result.alignment);
  set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result.alignment);
  return preference;
}

}  // namespace

BoundStep bind_matmul(const Matmul& matmul, std::span<const CUdeviceptr> operands, const Precision& precision,
                      cublasLtHandle_t handle, CUstream stream) {
  const Real wide = std::max(matmul.type, Real::Float);
  const Side first(matmul.rhs, matmul.k, matmul.n, matmul.batches, matmul.type, operands[1]);
  const Side second(matmul.lhs, matmul.m, matmul.k, matmul.batches, matmul.type, operands[0]);
  const Side result(matmul.result, matmul.m, matmul.n, matmul.batches, wide, operands[2]);

  cublasComputeType_t compute = wide == Real::Double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
  if (matmul.type == Real::Float && precision.tf32_matmuls) compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  const auto description = make_owned(blas().cublasLtMatmulDescDestroy, blas().cublasLtMatmulDescCreate,
                                      compute, kTypes[static_cast<size_t>(wide)]);
  const auto& setter = blas().cublasLtMatmulDescSetAttribute;
  set(setter, description, CUBLASLT_MATMUL_DESC_TRANSA, first.operation);
  set(setter, description, CUBLASLT_MATMUL_DESC_TRANSB, second.operation);
  if (matmul.bias_offset >= 0) {
    set(setter, description, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
    set(setter, description, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        to_pointer(operands[3] + (matmul.bias_offset * kBytes[static_cast<size_t>(wide)])));
  }

  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  blas().cublasLtMatmulAlgoGetHeuristic(handle, description.get(), first.layout.get(), second.layout.get(),
                                        result.layout.get(), result.layout.get(),
                                        preference_for(first, second, result).get(), 1, &choice, &found);
  if (found == 0) throw std::runtime_error("cublasLtMatmulAlgoGetHeuristic found no algorithm.");
  return {[=](CUdeviceptr workspace) {
            blas().cublasLtMatmul(handle, description.get(), scale(wide, true), first.data,
                                  first.layout.get(), second.data, second.layout.get(), scale(wide, false),
                                  result.data, result.layout.get(), result.data, result.layout.get(),
                                  &choice.algo, to_pointer(workspace), choice.workspaceSize, stream);
          },
          choice.workspaceSize};
}

}  // namespace braze::runtime::cuda
