#include <algorithm>
#include <map>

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

Layout make_layout(const GemmCall::Layout& matrix, cudaDataType type, int32_t batch) {
  Layout layout = FERRULE_CREATE(Layout, cublasLtMatrixLayoutCreate, type, matrix.rows, matrix.cols, matrix.leading);
  set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
  set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

uint32_t alignment_of(const void* data, const GemmCall::Layout& matrix, size_t element_bytes) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(data) | (matrix.batch_stride * element_bytes) | 16;
  return static_cast<uint32_t>(bits & -bits);
}

struct Plan {
  Plan(cublasLtHandle_t handle, const GemmCall::Form& form, const Alignments& alignments, void* bias) {
    const cudaDataType type = form.arithmetic == Arithmetic::kFloat16 ? CUDA_R_16F : CUDA_R_32F;
    const cublasComputeType_t compute =
        form.arithmetic == Arithmetic::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    operation = FERRULE_CREATE(Operation, cublasLtMatmulDescCreate, compute, CUDA_R_32F);
    set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, form.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, form.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                  form.has_bias ? (form.has_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                                : (form.has_relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
    if (form.has_bias) set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    a = make_layout(form.a, type, form.batch);
    b = make_layout(form.b, type, form.batch);
    d = make_layout(form.d, CUDA_R_32F, form.batch);

    const Preference preference = FERRULE_CREATE(Preference, cublasLtMatmulPreferenceCreate);
    set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, CallSite::kWorkspaceBytes);
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]);
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]);
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]);
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[3]);
    int found = 0;
    FERRULE_REQUIRE(cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), a.get(), b.get(), d.get(), d.get(),
                                                   preference.get(), 1, &choice, &found));
    if (found == 0) throw Error(ErrorCode::kUnsupported, "cuBLASLt has no algorithm for this product");
  }

  Operation operation;
  Layout a;
  Layout b;
  Layout d;
  cublasLtMatmulHeuristicResult_t choice{};
};

class CublasRunner final : public ProductRunner {
 public:
  void run(const GemmCall& product, const CallSite& site) override {
    const GemmCall::Form& form = product.form;
    const size_t size = form.arithmetic == Arithmetic::kFloat16 ? 2 : 4;
    const AlignedOperand bias(product.bias, form.d.rows * sizeof(float), site.stream);
    const void* const c = product.c ? product.c : product.d;
    const Alignments alignments{alignment_of(product.a, form.a, size), alignment_of(product.b, form.b, size),
                                alignment_of(c, form.d, 4), alignment_of(product.d, form.d, 4)};
    if (plans_.size() == kMostPlans) plans_.clear();
    const Plan& plan =
        plans_.try_emplace({form, alignments}, handle_.get(), form, alignments, bias.get()).first->second;
    if (form.has_bias) set<const void*>(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.get());
    const float alpha = 1;
    const float beta = product.c ? 1 : 0;
    FERRULE_REQUIRE(cublasLtMatmul(handle_.get(), plan.operation.get(), &alpha, product.a, plan.a.get(), product.b,
                                   plan.b.get(), &beta, c, plan.d.get(), product.d, plan.d.get(), &plan.choice.algo,
                                   site.workspace, CallSite::kWorkspaceBytes, site.stream));
  }

 private:
  Handle handle_ = FERRULE_CREATE(Handle, cublasLtCreate);
  std::map<std::pair<GemmCall::Form, Alignments>, Plan> plans_;
};

}  // namespace

std::unique_ptr<ProductRunner> make_product_runner() { return std::make_unique<CublasRunner>(); }

}  // namespace ferrule::cuda
