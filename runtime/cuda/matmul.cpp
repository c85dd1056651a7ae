// cuBLASLt's matrices are column-major, so it is asked for the transposed result: rhs' times lhs'.
#include <array>
#include <numeric>
#include <stdexcept>

#include "runtime/cuda/library_calls.h"

namespace braze::runtime::cuda {
namespace {

// What NVIDIA recommends for Hopper.
constexpr uint64_t kMaxWorkspaceBytes = 32 << 20;
constexpr int kMaxCandidates = 8;
// Its kernels take the batch from the third dim of their grid.
constexpr int64_t kMaxBatches = 65535;
constexpr cudaDataType_t kTypes[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};

int64_t bytes_of(Real type) {
  constexpr int64_t kBytes[] = {2, 2, 4, 8};
  return kBytes[static_cast<size_t>(type)];
}

template <typename Setter, typename Handle, typename Attribute, typename Value>
void set(const Setter& setter, const Handle& handle, Attribute attribute, Value value) {
  setter(handle.get(), attribute, static_cast<const void*>(&value), sizeof(Value));
}

struct Side {
  Side(const Matrix& matrix, int64_t rows, int64_t columns, int64_t batches, Real type, const Operand& buffer)
      : operation(matrix.column_stride == 1 ? CUBLAS_OP_N : CUBLAS_OP_T),
        offset(matrix.offset * bytes_of(type)),
        batch_bytes(matrix.batch_stride * bytes_of(type)),
        alignment(std::gcd(buffer.alignment, offset)) {
    const bool is_row_major = operation == CUBLAS_OP_N;
    const int64_t leading = is_row_major ? matrix.row_stride : matrix.column_stride;
    layout = make_owned(blas().cublasLtMatrixLayoutDestroy, blas().cublasLtMatrixLayoutCreate,
                        kTypes[static_cast<size_t>(type)], is_row_major ? columns : rows,
                        is_row_major ? rows : columns, leading);
    if (batches == 1) return;
    set(blas().cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(batches));
    set(blas().cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        matrix.batch_stride);
    alignment = std::gcd(alignment, batch_bytes);
  }

  void* start_of(CUdeviceptr buffer, int64_t batch) const {
    return to_pointer(buffer + offset + (batch * batch_bytes));
  }

  int32_t operation;
  int64_t offset;
  int64_t batch_bytes;
  uint32_t alignment;
  Owned<cublasLtMatrixLayout_t> layout;
};

Owned<cublasLtMatmulPreference_t> preference_for(const Side& first, const Side& second, const Side& result,
                                                 bool rounds) {
  auto preference = make_owned(blas().cublasLtMatmulPreferenceDestroy, blas().cublasLtMatmulPreferenceCreate);
  const auto& setter = blas().cublasLtMatmulPreferenceSetAttribute;
  set(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
  // Partial sums must not be rounded to a 16-bit result's type.
  if (rounds)
    set(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, first.alignment);
  set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, second.alignment);
  set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result.alignment);
  set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result.alignment);
  return preference;
}

}  // namespace

std::vector<Action> plan_matmul(const Matmul& matmul, std::span<const Operand> operands,
                                const Precision& precision, cublasLtHandle_t handle) {
  const Real wide = std::max(matmul.type, Real::Float);
  const int64_t pieces = (matmul.batches + kMaxBatches - 1) / kMaxBatches;
  const int64_t batches = (matmul.batches + pieces - 1) / pieces;
  const Side first(matmul.rhs, matmul.k, matmul.n, batches, matmul.type, operands[1]);
  const Side second(matmul.lhs, matmul.m, matmul.k, batches, matmul.type, operands[0]);
  Side result(matmul.result, matmul.m, matmul.n, batches, matmul.result_type, operands[2]);

  cublasComputeType_t compute = wide == Real::Double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
  if (matmul.type == Real::Float && precision.tf32_matmuls && !matmul.is_exact)
    compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  const auto description = make_owned(blas().cublasLtMatmulDescDestroy, blas().cublasLtMatmulDescCreate,
                                      compute, kTypes[static_cast<size_t>(wide)]);
  const auto& setter = blas().cublasLtMatmulDescSetAttribute;
  set(setter, description, CUBLASLT_MATMUL_DESC_TRANSA, first.operation);
  set(setter, description, CUBLASLT_MATMUL_DESC_TRANSB, second.operation);
  const int64_t bias_offset = matmul.bias_offset * bytes_of(matmul.result_type);
  if (bias_offset >= 0) {
    set(setter, description, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
    // The heuristic takes the alignment of the bias from its address.
    const int64_t alignment = std::gcd(operands[3].alignment, bias_offset);
    set(setter, description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, to_pointer(kRegionAlignment + alignment));
    result.alignment = std::gcd(result.alignment, alignment);
  }

  std::array<cublasLtMatmulHeuristicResult_t, kMaxCandidates> choices{};
  int found = 0;
  blas().cublasLtMatmulAlgoGetHeuristic(
      handle, description.get(), first.layout.get(), second.layout.get(), result.layout.get(),
      result.layout.get(), preference_for(first, second, result, matmul.result_type != wide).get(),
      kMaxCandidates, choices.data(), &found);
  std::vector<Action> actions;
  for (const cublasLtMatmulHeuristicResult_t& choice : std::span(choices).first(found)) {
    if (choice.state != CUBLAS_STATUS_SUCCESS) continue;
    const auto call = [=](Addresses at, CUstream stream) {
      if (bias_offset >= 0)
        set(blas().cublasLtMatmulDescSetAttribute, description, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
            to_pointer(at[3] + bias_offset));
      for (int64_t piece = 0; piece < pieces; ++piece) {
        // The last may repeat some of the one before.
        const int64_t batch = std::min(piece * batches, matmul.batches - batches);
        void* target = result.start_of(at[2], batch);
        blas().cublasLtMatmul(handle, description.get(), scale(wide, true), first.start_of(at[1], batch),
                              first.layout.get(), second.start_of(at[0], batch), second.layout.get(),
                              scale(wide, false), target, result.layout.get(), target, result.layout.get(),
                              &choice.algo, to_pointer(at.back()), choice.workspaceSize, stream);
      }
    };
    actions.push_back({.library_call = call, .workspace_bytes = choice.workspaceSize});
  }
  if (actions.empty()) throw std::runtime_error("cublasLtMatmulAlgoGetHeuristic found no algorithm.");
  return actions;
}

}  // namespace braze::runtime::cuda
