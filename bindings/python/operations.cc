// Eager operations. The package gives them their keywords and defaults.
#include "ferrule/nn_functions.h"
#include "tensor_casters.h"

namespace ferrule::python {
namespace {

Operand operand_from(nb::handle object) {
  if (PyFloat_CheckExact(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (Tensor tensor; !object.is_none() && nb::try_cast(object, tensor)) return tensor;
  if (int64_t whole = 0; nb::try_cast(object, whole, /*convert=*/false)) return whole;
  if (PyLong_Check(object.ptr()) || nb::isinstance(object, nb::module_::import_("numbers").attr("Real")))
    return nb::cast<double>(nb::float_(object));
  return nb::cast<Tensor>(nb::module_::import_("ferrule").attr("tensor")(object));
}

template <class Function>
void define_all(nb::module_& module, std::initializer_list<std::pair<const char*, Function*>> functions) {
  for (const auto& [name, function] : functions) define(module, name, function);
}

void define_elementwise(nb::module_& module) {
  using Binary = std::pair<const char*, Tensor (*)(const Operand&, const Operand&)>;
  for (const Binary& binary : std::initializer_list<Binary>{{"add", add},
                                                            {"subtract", subtract},
                                                            {"multiply", multiply},
                                                            {"divide", divide},
                                                            {"pow", pow},
                                                            {"maximum", maximum},
                                                            {"minimum", minimum},
                                                            {"eq", eq},
                                                            {"ne", ne},
                                                            {"lt", lt},
                                                            {"le", le},
                                                            {"gt", gt},
                                                            {"ge", ge}}) {
    module.def(binary.first,
               [apply = binary.second](nb::handle a, nb::handle b) { return apply(operand_from(a), operand_from(b)); });
  }
  define_all<Tensor(const Tensor&)>(module, {{"abs", abs},
                                             {"cos", cos},
                                             {"erf", erf},
                                             {"exp", exp},
                                             {"log", log},
                                             {"neg", neg},
                                             {"relu", relu},
                                             {"sigmoid", sigmoid},
                                             {"sin", sin},
                                             {"softplus", softplus},
                                             {"sqrt", sqrt},
                                             {"square", square},
                                             {"tan", tan},
                                             {"tanh", tanh}});
  define_all<Tensor(const Tensor&, double)>(module, {{"elu", elu}, {"leaky_relu", leaky_relu}});
  define(module, "gelu", gelu);
  define(module, "clip", clip);
  module.def("where", [](const Tensor& condition, nb::handle a, nb::handle b) {
    return where(condition, operand_from(a), operand_from(b));
  });
  module.def("cast", [](const Tensor& x, nb::handle dtype) { return cast(x, from_dtype(dtype)); });
}

void define_along_axes(nb::module_& module) {
  define_all<Tensor(const Tensor&, const Shape&, bool)>(
      module, {{"sum", sum}, {"mean", mean}, {"prod", prod}, {"logsumexp", logsumexp}, {"max", max}, {"min", min}});
  define_all<Tensor(const Tensor&, int64_t, bool)>(module, {{"argmax", argmax}, {"argmin", argmin}});
  define_all<Tensor(const Tensor&, int64_t)>(
      module, {{"softmax", softmax}, {"log_softmax", log_softmax}, {"expand_dims", expand_dims}});
  define_all<Tensor(const Tensor&, const Shape&)>(
      module, {{"reshape", reshape}, {"view", view}, {"squeeze", squeeze}, {"expand", expand}, {"permute", permute}});
  define_all<Tensor(const Tensor&, int64_t, int64_t)>(
      module, {{"flatten", flatten}, {"transpose", transpose}, {"select", select}});
  define_all<Tensor(const Tensor&, int64_t, const Tensor&)>(module,
                                                            {{"index_select", index_select}, {"gather", gather}});
  define_all<Tensor(const Tensors&, int64_t)>(module, {{"concat", concat}, {"stack", stack}});
  define(module, "matmul", matmul);
  define(module, "slice", slice);
  define(module, "split", split);
  define(module, "chunk", chunk);
  define(module, "unbind", unbind);
}

void define_creation(nb::module_& module) {
  module.def("manual_seed", manual_seed);
  module.def("rand", [](const Shape& shape, nb::handle dtype) { return rand(shape, {from_dtype(dtype)}); });
  module.def("randn", [](const Shape& shape, nb::handle dtype) { return randn(shape, {from_dtype(dtype)}); });
  module.def("randint", randint);
  module.def("randperm", randperm);
  define_all<void(const Tensor&, double)>(module, {{"xavier_uniform", nn::xavier_uniform},
                                                   {"xavier_normal", nn::xavier_normal},
                                                   {"kaiming_uniform", nn::kaiming_uniform},
                                                   {"kaiming_normal", nn::kaiming_normal}});
}

nn::Reduction reduction_named(std::string_view name) {
  check(name == "none" || name == "sum" || name == "mean", "the reduction is '{}', but must be none, sum or mean",
        name);
  return name == "none" ? nn::Reduction::kNone : name == "sum" ? nn::Reduction::kSum : nn::Reduction::kMean;
}

void define_layer_functions(nb::module_& module) {
  using T = const Tensor&;
  using S = const Shape&;
  define(module, "linear", nn::linear);
  define(module, "layer_norm", nn::layer_norm);
  define(module, "dropout", nn::dropout);
  define(module, "embedding", nn::embedding);
  define(
      module, "conv2d", +[](T x, T weight, T bias, S stride, S padding, S dilation, int64_t groups) {
        return nn::conv2d(x, weight, bias, {stride, padding, dilation, groups});
      });
  define(
      module, "conv_transpose2d",
      +[](T x, T weight, T bias, S stride, S padding, S output_padding, int64_t groups, S dilation) {
        return nn::conv_transpose2d(x, weight, bias, {stride, padding, dilation, groups, output_padding});
      });
  define(
      module, "max_pool2d", +[](T x, S kernel, S stride, S padding, S dilation, bool ceil_mode) {
        return nn::max_pool2d(x, kernel, {stride, padding, ceil_mode, dilation});
      });
  define(
      module, "avg_pool2d", +[](T x, S kernel, S stride, S padding, bool ceil_mode, bool counts_padding) {
        return nn::avg_pool2d(x, kernel, {stride, padding, ceil_mode, {1}, counts_padding});
      });
  define(
      module, "batch_norm", +[](T x, T mean, T variance, T weight, T bias, bool training, double momentum, double eps) {
        return nn::batch_norm(x, mean, variance, weight, bias, training, {eps, momentum});
      });
  define(
      module, "recurrent",
      +[](bool is_lstm, T x, const Tensors& state, const Tensors& weights, int64_t layers, bool bias, bool batch_first,
          double dropout, bool bidirectional, bool training) {
        return (is_lstm ? nn::lstm : nn::gru)(x, state, weights, {layers, bias, batch_first, dropout, bidirectional},
                                              training);
      });
  define(
      module, "attention",
      +[](const Tensors& inputs, const Tensors& weights, int64_t heads, T padding, T mask, bool is_causal,
          double dropout, bool batch_first, bool training) {
        return nn::multi_head_attention(inputs, weights, heads, {padding, mask, is_causal},
                                        {.dropout = dropout, .batch_first = batch_first}, training);
      });
  define(
      module, "mse_loss",
      +[](T x, T target, std::string_view reduction) { return nn::mse_loss(x, target, reduction_named(reduction)); });
  define(
      module, "cross_entropy", +[](T x, T target, T weight, int64_t ignored, std::string_view reduction) {
        return nn::cross_entropy(x, target, {weight, ignored, reduction_named(reduction)});
      });
}

}  // namespace

void define_operations(nb::module_& eager) {
  eager.def("set_num_threads", set_num_threads);
  eager.def("get_num_threads", get_num_threads);
  eager.def("call_operator",
            [](std::string_view op_type, const Tensors& inputs, nb::handle attributes, size_t outputs) {
              return call_operator(op_type, inputs, attributes_from(attributes), outputs);
            });
  define_elementwise(eager);
  define_along_axes(eager);
  define_creation(eager);
  define_layer_functions(eager);
}

}  // namespace ferrule::python
