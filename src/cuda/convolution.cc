// Conv, ConvTranspose and the gradient of their weights, on cuDNN. A 1×1 Conv without strides is a GEMM.
#include "cuda/gemm.h"
#include "cuda/image_window.h"
#include "ops/fused/gradients.h"
#include "ops/transposed_window.h"

namespace ferrule::cuda {
namespace {

using Pass = Convolution::Pass;

// All three are dense images, and `x` is the padded one.
void emit_convolution(Binder& binder, Pass pass, TensorCores tensor_cores, const ImageWindow& window, const View& x,
                      const View& w, const View& y, const Epilogue* epilogue = nullptr, bool is_direct = false) {
  const View& result = pass == Pass::kForward ? y : pass == Pass::kBackwardData ? x : w;
  if (x.size() == 0 || w.size() == 0 || y.size() == 0) return emit_fill(binder, 0, result);
  Emitter<Convolution> call;
  // cuDNN rounds floats to nothing but TF32.
  const bool takes_tf32 = w.type == DataType::kFloat32 && tensor_cores != TensorCores::kNone;
  call->form = {.x = sizes_of(x),
                .w = sizes_of(w),
                .y = sizes_of(y),
                .padding = window.padding(),
                .strides = window.of_axes(&WindowAxis::stride),
                .dilations = window.of_axes(&WindowAxis::dilation),
                .pass = pass,
                .is_direct = is_direct,
                .arithmetic = {w.type, w.type, takes_tf32 ? TensorCores::kTf32 : TensorCores::kNone},
                .epilogue = epilogue ? epilogue->fused() : FusedEpilogue()};
  if (epilogue) epilogue->add_operands(binder, call, y.type);
  for (const auto& [field, view] : {std::pair{&call->x, &x}, std::pair{&call->w, &w}, std::pair{&call->y, &y}})
    view == &result ? call.writes(*field, *view) : call.reads(*field, *view);
  call.work().flops = 2.0 * static_cast<double>(y.size()) * static_cast<double>(size_between(w.shape, 1, 4));
  call.emit(binder, pass == Pass::kForward        ? "conv"
                    : pass == Pass::kBackwardData ? "conv transpose"
                                                  : "weight gradient");
}

// The shape of an image, without the axis that `as_image` may have added.
Shape in_rank(const Shape& image, size_t rank) { return rank == 4 ? image : Shape{image[0], image[1], image[3]}; }

class ConvolutionKernel final : public Kernel {
 public:
  ConvolutionKernel(const Lowering& lowering, Expression expression, size_t rank)
      : node_(lowering.group.first()),
        expression_(std::move(expression)),
        weights_(lowering, expression_, channels_last(rank)),
        tensor_cores_(lowering.precision().tensor_cores),
        x_(lowering.group.position(node_.input(0))),
        w_(lowering.group.position(node_.input(1))) {}

  bool has_packed(size_t input) const override { return weights_.is_input(input); }

  bool bind(Binder& binder) const override {
    const View w = weights_.view(binder, w_);
    Epilogue epilogue(binder, expression_);
    const View sums = node_.is("Conv") ? emit_forward(binder, w, epilogue) : emit_transposed(binder, w);
    binder.set_output(0,
                      epilogue.emit_rest(binder, sums, w.type == DataType::kFloat32 ? binder.output().type : w.type));
    return true;
  }

 private:
  int64_t groups() const { return node_.attributes.as<ConvAttributes>().groups; }

  View emit_forward(Binder& binder, const View& w, Epilogue& epilogue) const {
    const View& x = binder.input(x_);
    const Window axes = make_window(node_.attributes, x.shape, std::span(w.shape).subspan(2));
    const ImageWindow window(axes);
    const Shape image = window.output_shape(x.shape[0], w.shape[0]);
    const Shape shape = in_rank(image, x.rank());
    if (element_count(shape) == 0) return binder.allocate(DataType::kFloat32, shape, channels_last(x.rank()));
    const Axes order = channels_last(x.rank());
    const bool is_gemm = groups() == 1 && is_one_by_one(axes);
    // With any activation but ReLU, even ReLU6, cuDNN has only its generic engine.
    const std::span<const Opcode> gelus = is_gemm ? gemm_activations(tensor_cores_) : std::span<const Opcode>();
    if (x.size() > 0) epilogue = epilogue.fused_into({shape, order, w.type}, gelus);
    View y = binder.allocate(w.type, shape, order);
    if (is_gemm) {
      // With the channels last, the pixels are the rows of a matrix.
      emit_gemm(binder, tensor_cores_, x.permuted(order), binder.reshaped(w, {w.shape[0], w.shape[1]}).permuted({1, 0}),
                y.permuted(order), &epilogue);
    } else {
      emit_convolution(binder, Pass::kForward, tensor_cores_, window, window.pad(binder, x, w.type),
                       dense_image(binder, w, w.type), as_image(y), &epilogue, node_.needs_exact_sums);
    }
    return y;
  }

  View emit_transposed(Binder& binder, const View& w) const {
    const View& y = binder.input(x_);
    const ImageWindow window(make_transposed_window(node_.attributes, y.shape, std::span(w.shape).subspan(2)));
    const int64_t channels = w.shape[1] * groups();
    const View x = allocate_image(binder, w.type, window.padded_shape(y.shape[0], channels));
    emit_convolution(binder, Pass::kBackwardData, tensor_cores_, window, x, dense_image(binder, w, w.type),
                     dense_image(binder, y, w.type));
    return binder.reshaped(window.crop(binder, x), in_rank(window.input_shape(y.shape[0], channels), y.rank()));
  }

  const Node& node_;
  Expression expression_;
  PackedWeights weights_;
  TensorCores tensor_cores_;
  int x_;
  int w_;
};

}  // namespace

std::unique_ptr<Kernel> lower_convolution(const Lowering& lowering) {
  const NodeGroup& group = lowering.group;
  const Node& conv = group.first();
  if (!has_image_rank(conv.input(1)) || group.position(conv.input(0)) < 0 || group.position(conv.input(1)) < 0)
    return nullptr;
  std::optional<Expression> expression = gemm_expression(group);
  if (!expression) return nullptr;
  return std::make_unique<ConvolutionKernel>(lowering, *std::move(expression), conv.input(1)->info.rank().value());
}

std::unique_ptr<Kernel> lower_conv_weight_gradient(const Lowering& lowering) {
  if (!has_image_rank(lowering.group.first().input(0))) return nullptr;
  return make_kernel([tensor_cores = lowering.precision().tensor_cores](Binder& binder) {
    const View& x = binder.input(0);
    const View& y = binder.input(1);
    if (y.size() == 0) return false;
    const ImageWindow window(gradient_window(binder.attributes(), x.shape, y.shape));
    const View w = as_image(binder.allocate_output(0, channels_last(x.rank())));
    emit_convolution(binder, Pass::kBackwardFilter, tensor_cores, window, window.pad(binder, x), w,
                     dense_image(binder, y));
    return true;
  });
}

}  // namespace ferrule::cuda
