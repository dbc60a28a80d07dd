#include <vector>

#include "cuda/plugin/libraries.h"

namespace ferrule::cuda {
namespace {

using Handle = Owned<cublasLtHandle_t, cublasLtDestroy>;
using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

// In bytes, of all the matrices of a, b, c and d.
using Alignments = std::array<uint32_t, 4>;

// The size of an attribute is checked, so each value has the very type that the header names for it.
template <class T>
void set(const Operation& operation, cublasLtMatmulDescAttributes_t name, T value) {
  FERRULE_REQUIRE(cublasLtMatmulDescSetAttribute(operation.get(), name, &value, sizeof(T)));
}
template <class T>
void set(const Layout& layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  FERRULE_REQUIRE(cublasLtMatrixLayoutSetAttribute(layout.get(), name, &value, sizeof(T)));
}
template <class T>
void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t name, T value) {
  FERRULE_REQUIRE(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof(T)));
}

Layout make_layout(const GemmCall::Layout& matrix, cudaDataType type, int64_t batch) {
  Layout layout = FERRULE_CREATE(Layout, cublasLtMatrixLayoutCreate, type, matrix.rows, matrix.cols, matrix.leading);
  set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
  set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

uint32_t alignment_of(const void* data, const GemmCall::Layout& matrix, DataType type) {
  const uintptr_t element_bytes = type == DataType::kFloat32 ? 4 : 2;
  const uintptr_t bits = reinterpret_cast<uintptr_t>(data) | (matrix.batch_stride * element_bytes) | 16;
  return static_cast<uint32_t>(bits & -bits);
}

cudaDataType type_of(DataType type) {
  return type == DataType::kFloat32 ? CUDA_R_32F : type == DataType::kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasComputeType_t compute_type_of(TensorCores tensor_cores) {
  if (tensor_cores == TensorCores::kNone) return CUBLAS_COMPUTE_32F;
  return tensor_cores == TensorCores::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F_FAST_16BF;
}

cublasLtEpilogue_t epilogue_of(const FusedEpilogue& epilogue) {
  if (epilogue.activation == Activation::kRelu)
    return epilogue.has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  if (epilogue.activation == Activation::kGeluTanh)
    return epilogue.has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return epilogue.has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

// It answers with either for a form that it has no kernel for.
bool is_refusal(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
}

struct Plan {
  static constexpr int kMostCandidates = 8;

  Plan(cublasLtHandle_t handle, const GemmCall& call, const Alignments& alignments) {
    const GemmCall::Form& form = call.form;
    operation =
        FERRULE_CREATE(Operation, cublasLtMatmulDescCreate, compute_type_of(form.arithmetic.tensor_cores), CUDA_R_32F);
    set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, form.transposes_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, form.transposes_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(form.epilogue));
    if (form.epilogue.has_bias) set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.addends.bias);
    a = make_layout(form.a, type_of(form.arithmetic.operands), form.batch);
    b = make_layout(form.b, type_of(form.arithmetic.operands), form.batch);
    d = make_layout(form.d, type_of(form.arithmetic.result), form.batch);

    const Preference preference = FERRULE_CREATE(Preference, cublasLtMatmulPreferenceCreate);
    set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, CallSite::kWorkspaceBytes);
    // The other schemes add the parts of a sum in the type of the result, or in any order.
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]);
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]);
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]);
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[3]);
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), a.get(), b.get(), d.get(), d.get(), preference.get(),
                                       kMostCandidates, candidates.data(), &found);
    if (!is_refusal(status)) require(status, "cublasLtMatmulAlgoGetHeuristic");
    candidates.resize(is_refusal(status) ? 0 : found);
    std::erase_if(candidates, [](const auto& candidate) { return candidate.state != CUBLAS_STATUS_SUCCESS; });
  }

  Operation operation;
  Layout a;
  Layout b;
  Layout d;
  std::vector<cublasLtMatmulHeuristicResult_t> candidates = decltype(candidates)(kMostCandidates);
};

class Cublas final : public Library {
 public:
  bool try_launch(const LibraryCall& any, const CallSite& site) override {
    const auto& call = std::get<GemmCall>(any);
    const GemmCall::Form& form = call.form;
    if (!is_aligned(call.addends.bias)) return false;
    const void* const c = form.epilogue.has_residual ? call.addends.residual : call.d;
    const auto [operands, result, tensor_cores] = form.arithmetic;
    const Alignments alignments{alignment_of(call.a, form.a, operands), alignment_of(call.b, form.b, operands),
                                alignment_of(c, form.d, result), alignment_of(call.d, form.d, result)};
    Plan& plan = plans_.plan_for({form, alignments}, site, handle_.get(), call, alignments);
    if (form.epilogue.has_bias) set<const void*>(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.addends.bias);
    const float alpha = 1;
    const float beta = form.epilogue.has_residual ? 1 : 0;
    while (call.algorithm < std::ssize(plan.candidates)) {
      const auto candidate = plan.candidates.begin() + call.algorithm;
      const cublasStatus_t status = cublasLtMatmul(
          handle_.get(), plan.operation.get(), &alpha, call.a, plan.a.get(), call.b, plan.b.get(), &beta, c,
          plan.d.get(), call.d, plan.d.get(), &candidate->algo, site.workspace, CallSite::kWorkspaceBytes, site.stream);
      if (!is_refusal(status)) {
        require(status, "cublasLtMatmul");
        return true;
      }
      plan.candidates.erase(candidate);
    }
    return false;
  }

 private:
  Handle handle_ = FERRULE_CREATE(Handle, cublasLtCreate);
  PlanCache<std::pair<GemmCall::Form, Alignments>, Plan> plans_;
};

}  // namespace

std::unique_ptr<Library> open_cublas() { return std::make_unique<Cublas>(); }

}  // namespace ferrule::cuda
