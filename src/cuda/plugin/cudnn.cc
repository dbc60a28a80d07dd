#include <map>
#include <vector>

#include "cuda/plugin/libraries.h"

namespace ferrule::cuda {
namespace {

using Handle = Owned<cudnnHandle_t, cudnnDestroy>;
using Image = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;
using Filter = Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor>;
using Slide = Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor>;
using Pool = Owned<cudnnPoolingDescriptor_t, cudnnDestroyPoolingDescriptor>;
using Pass = Convolution::Pass;

// Scaling factors are floats for both types of data.
constexpr float kOne = 1;
constexpr float kZero = 0;

Image make_image(const ImageSizes& sizes, cudnnDataType_t type) {
  Image image = FERRULE_CREATE(Image, cudnnCreateTensorDescriptor);
  FERRULE_REQUIRE(
      cudnnSetTensor4dDescriptor(image.get(), CUDNN_TENSOR_NHWC, type, sizes[0], sizes[1], sizes[2], sizes[3]));
  return image;
}

size_t elements_of(const ImageSizes& sizes) { return size_t{1} * sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

class ConvolutionPlan {
 public:
  ConvolutionPlan(cudnnHandle_t handle, const Convolution::Form& form)
      : handle_(handle),
        pass_(form.pass),
        is_direct_(form.is_direct),
        is_exact_(form.arithmetic == Arithmetic::kFloat32) {
    const cudnnDataType_t type = form.arithmetic == Arithmetic::kFloat16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
    x_ = make_image(form.x, type);
    y_ = make_image(form.y, type);
    FERRULE_REQUIRE(
        cudnnSetFilter4dDescriptor(w_.get(), type, CUDNN_TENSOR_NHWC, form.w[0], form.w[1], form.w[2], form.w[3]));
    FERRULE_REQUIRE(cudnnSetConvolution2dDescriptor(slide_.get(), form.padding[0], form.padding[1], form.strides[0],
                                                    form.strides[1], form.dilations[0], form.dilations[1],
                                                    CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    FERRULE_REQUIRE(cudnnSetConvolutionGroupCount(slide_.get(), form.groups));
    // The default would allow TF32.
    math_ = is_exact_ ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH;
    FERRULE_REQUIRE(cudnnSetConvolutionMathType(slide_.get(), math_));
    switch (pass_) {
      case Pass::kForward:
        choose<cudnnConvolutionFwdAlgoPerf_t>(cudnnGetConvolutionForwardAlgorithm_v7,
                                              cudnnGetConvolutionForwardWorkspaceSize, x_.get(), w_.get(), y_.get());
        break;
      case Pass::kBackwardData:
        choose<cudnnConvolutionBwdDataAlgoPerf_t>(cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                  cudnnGetConvolutionBackwardDataWorkspaceSize, w_.get(), y_.get(),
                                                  x_.get());
        break;
      case Pass::kBackwardFilter:
        choose<cudnnConvolutionBwdFilterAlgoPerf_t>(cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                    cudnnGetConvolutionBackwardFilterWorkspaceSize, x_.get(), y_.get(),
                                                    w_.get());
    }
  }

  void run(void* x, void* w, void* y, const CallSite& site) const {
    const CallMemory larger = allocate_for_call(fits_workspace() ? 0 : workspace_bytes_, site.stream);
    void* const workspace = larger ? larger.get() : site.workspace;
    switch (pass_) {
      case Pass::kForward:
        return FERRULE_REQUIRE(cudnnConvolutionForward(handle_, &kOne, x_.get(), x, w_.get(), w, slide_.get(),
                                                       static_cast<cudnnConvolutionFwdAlgo_t>(algorithm_), workspace,
                                                       workspace_bytes_, &kZero, y_.get(), y));
      case Pass::kBackwardData:
        return FERRULE_REQUIRE(cudnnConvolutionBackwardData(handle_, &kOne, w_.get(), w, y_.get(), y, slide_.get(),
                                                            static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm_),
                                                            workspace, workspace_bytes_, &kZero, x_.get(), x));
      case Pass::kBackwardFilter:
        return FERRULE_REQUIRE(cudnnConvolutionBackwardFilter(handle_, &kOne, x_.get(), x, y_.get(), y, slide_.get(),
                                                              static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm_),
                                                              workspace, workspace_bytes_, &kZero, w_.get(), w));
    }
  }

 private:
  bool fits_workspace() const { return workspace_bytes_ <= CallSite::kWorkspaceBytes; }

  // Takes the best by cuDNN's heuristic. It prefers one that gives the same bits each time, and then one that fits.
  template <class Candidate, class Rank, class Measure, class First, class Second, class Result>
  void choose(Rank rank, Measure measure, First first, Second second, Result result) {
    std::vector<Candidate> candidates(16);
    int count = 0;
    require(rank(handle_, first, second, slide_.get(), result, static_cast<int>(candidates.size()), &count,
                 candidates.data()),
            "choosing a convolution");
    candidates.resize(count);
    for (const auto& [must_repeat, must_fit] : {std::pair{true, true}, {true, false}, {false, true}, {false, false}}) {
      for (const Candidate& candidate : candidates) {
        if (candidate.status != CUDNN_STATUS_SUCCESS || (must_repeat && candidate.determinism != CUDNN_DETERMINISTIC))
          continue;
        // The forward algorithms after this one are the FFT's and Winograd's.
        if (is_direct_ && static_cast<int>(candidate.algo) > CUDNN_CONVOLUTION_FWD_ALGO_DIRECT) continue;
        FERRULE_REQUIRE(cudnnSetConvolutionMathType(slide_.get(), is_exact_ ? math_ : candidate.mathType));
        const cudnnStatus_t status =
            measure(handle_, first, second, slide_.get(), result, candidate.algo, &workspace_bytes_);
        if (status != CUDNN_STATUS_SUCCESS || (must_fit && !fits_workspace())) continue;
        algorithm_ = candidate.algo;
        return;
      }
    }
    throw Error(ErrorCode::kUnsupported, "cuDNN has no algorithm for this convolution");
  }

  cudnnHandle_t handle_;
  Pass pass_;
  bool is_direct_;
  bool is_exact_;
  cudnnMathType_t math_;
  Image x_;
  Image y_;
  Filter w_ = FERRULE_CREATE(Filter, cudnnCreateFilterDescriptor);
  Slide slide_ = FERRULE_CREATE(Slide, cudnnCreateConvolutionDescriptor);
  int algorithm_ = 0;
  size_t workspace_bytes_ = 0;
};

class CudnnRunner final : public WindowRunner {
 public:
  void run(const Convolution& call, const CallSite& site) override {
    const Convolution::Form& form = call.form;
    FERRULE_REQUIRE(cudnnSetStream(handle_.get(), site.stream));
    if (plans_.size() == kMostPlans) plans_.clear();
    const ConvolutionPlan& plan = plans_.try_emplace(form, handle_.get(), form).first->second;
    const size_t size = form.arithmetic == Arithmetic::kFloat16 ? 2 : 4;
    const AlignedOperand x(call.x, elements_of(form.x) * size, site.stream);
    const AlignedOperand w(call.w, elements_of(form.w) * size, site.stream);
    const AlignedOperand y(call.y, elements_of(form.y) * size, site.stream);
    plan.run(x.get(), w.get(), y.get(), site);
    (form.pass == Pass::kForward ? y : form.pass == Pass::kBackwardData ? x : w).write_back();
  }

  void run(const Pooling& call, const CallSite& site) override {
    const Pooling::Form& form = call.form;
    FERRULE_REQUIRE(cudnnSetStream(handle_.get(), site.stream));
    const Image large = make_image(form.x, CUDNN_DATA_FLOAT);
    const Image small = make_image(form.y, CUDNN_DATA_FLOAT);
    const Pool pool = FERRULE_CREATE(Pool, cudnnCreatePoolingDescriptor);
    const cudnnPoolingMode_t mode = form.mode == Pooling::Mode::kMax ? CUDNN_POOLING_MAX_DETERMINISTIC
                                                                     : CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
    FERRULE_REQUIRE(cudnnSetPooling2dDescriptor(pool.get(), mode, CUDNN_PROPAGATE_NAN, form.window[0], form.window[1],
                                                form.padding[0], form.padding[1], form.strides[0], form.strides[1]));
    const auto aligned = [&](void* data, const ImageSizes& sizes) {
      return AlignedOperand(data, elements_of(sizes) * sizeof(float), site.stream);
    };
    const AlignedOperand x = aligned(call.x, form.x);
    const AlignedOperand y = aligned(call.y, form.y);
    if (call.dy == nullptr) {
      FERRULE_REQUIRE(
          cudnnPoolingForward(handle_.get(), pool.get(), &kOne, large.get(), x.get(), &kZero, small.get(), y.get()));
      return y.write_back();
    }
    const AlignedOperand dy = aligned(call.dy, form.y);
    const AlignedOperand dx = aligned(call.dx, form.x);
    FERRULE_REQUIRE(cudnnPoolingBackward(handle_.get(), pool.get(), &kOne, small.get(), y.get(), small.get(), dy.get(),
                                         large.get(), x.get(), &kZero, large.get(), dx.get()));
    dx.write_back();
  }

 private:
  Handle handle_ = FERRULE_CREATE(Handle, cudnnCreate);
  std::map<Convolution::Form, ConvolutionPlan> plans_;
};

}  // namespace

std::unique_ptr<WindowRunner> make_window_runner() { return std::make_unique<CudnnRunner>(); }

}  // namespace ferrule::cuda
