// What cuBLASLt and cuDNN are documented to do with their arguments, and to demand of them.
#include <algorithm>
#include <bit>
#include <vector>

#include "core/check.h"
#include "simulated_gpu/simulated_gpu.h"

namespace ferrule::cuda {
namespace {

// TF32 keeps 10 bits of the mantissa.
float factor(const void* data, int64_t offset, const Arithmetic& arithmetic) {
  const float value = load_float(data, arithmetic.operands, offset);
  if (arithmetic.tensor_cores == TensorCores::kNone || !std::isfinite(value)) return value;
  if (arithmetic.tensor_cores == TensorCores::kBFloat16) return static_cast<float>(BFloat16::of(value));
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~uint32_t{0x1FFF});
}

void require_known(const Arithmetic& arithmetic, const FusedEpilogue& epilogue, const EpilogueOperands& addends) {
  check(arithmetic.result == arithmetic.operands || arithmetic.result == DataType::kFloat32, "the types do not fit");
  check(arithmetic.tensor_cores == TensorCores::kNone || arithmetic.operands == DataType::kFloat32,
        "only floats can be rounded");
  check(epilogue.has_bias == (addends.bias != nullptr) && epilogue.has_residual == (addends.residual != nullptr),
        "the epilogue and its operands do not fit each other");
}

void store(double sum, const FusedEpilogue& epilogue, const EpilogueOperands& addends, void* result, DataType type,
           int64_t offset, int64_t channel) {
  check(addends.residual != result, "a call that writes what it reads could not be timed");
  if (epilogue.has_residual) sum += load_float(addends.residual, type, offset);
  if (epilogue.has_bias) sum += load_float(addends.bias, type, channel);
  if (epilogue.activation == Activation::kGeluTanh) {
    sum *= (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (sum + 0.044715 * sum * sum * sum))) / 2;
  } else if (epilogue.activation != Activation::kNone) {
    sum = larger(sum, 0.0);
  }
  store_float(result, type, offset, static_cast<float>(sum));
}

double dot(const float* a, const float* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

int64_t pixel_offset(const ImageSizes& sizes, int64_t n, int64_t h, int64_t w) {
  return ((n * sizes[2] + h) * sizes[3] + w) * sizes[1];
}

struct Slide {
  Pair window;
  Pair padding;
  Pair strides;
  Pair dilations;

  // Calls visit(offset in x, offset in y, row of the window, its column) for each tap that meets a pixel.
  template <class Visit>
  void for_each_tap(const ImageSizes& x, const ImageSizes& y, Visit visit) const {
    for (size_t i = 0; i < 2; ++i) {
      const int64_t room = x[2 + i] + 2 * padding[i] - ((window[i] - 1) * dilations[i] + 1);
      check(x[0] == y[0] && padding[i] >= 0 && room >= 0 && y[2 + i] == 1 + room / strides[i],
            "cuDNN would make another size");
    }
    for (int64_t pixel = 0; pixel < elements_of(y) / y[1]; ++pixel) {
      for (int64_t r = 0; r < window[0]; ++r) {
        for (int64_t s = 0; s < window[1]; ++s) {
          const int64_t h = pixel / y[3] % y[2] * strides[0] - padding[0] + r * dilations[0];
          const int64_t w = pixel % y[3] * strides[1] - padding[1] + s * dilations[1];
          if (h >= 0 && h < x[2] && w >= 0 && w < x[3])
            visit(pixel_offset(x, pixel / y[3] / y[2], h, w), pixel * y[1], r, s);
        }
      }
    }
  }
};

}  // namespace

void evaluate(const GemmCall& product) {
  const GemmCall::Form& form = product.form;
  for (const GemmCall::Layout& layout : {form.a, form.b, form.d})
    check(layout.rows > 0 && layout.cols > 0 && layout.leading >= layout.rows, "cuBLASLt takes no such layout");
  const int64_t depth = form.transposes_a ? form.a.rows : form.a.cols;
  check(form.a.rows * form.a.cols == form.d.rows * depth && form.b.rows * form.b.cols == form.d.cols * depth &&
            (form.transposes_b ? form.b.cols : form.b.rows) == depth,
        "the matrices do not fit each other");
  check(form.batch <= GemmCall::kMostBatch, "the batch is too large");
  require_known(form.arithmetic, form.epilogue, product.addends);

  // The rows of op(a), or the columns of op(b), one after another.
  const auto lines = [&](void* data, const GemmCall::Layout& layout, int64_t item, bool are_stored_columns) {
    std::vector<float> values(layout.rows * layout.cols);
    for (int64_t col = 0; col < layout.cols; ++col) {
      for (int64_t row = 0; row < layout.rows; ++row) {
        values[are_stored_columns ? col * depth + row : row * depth + col] =
            factor(data, item * layout.batch_stride + col * layout.leading + row, form.arithmetic);
      }
    }
    return values;
  };
  for (int64_t item = 0; item < form.batch; ++item) {
    const std::vector<float> a = lines(product.a, form.a, item, form.transposes_a);
    const std::vector<float> b = lines(product.b, form.b, item, !form.transposes_b);
    for (int64_t col = 0; col < form.d.cols; ++col) {
      for (int64_t row = 0; row < form.d.rows; ++row) {
        const int64_t place = item * form.d.batch_stride + col * form.d.leading + row;
        store(dot(&a[row * depth], &b[col * depth], depth), form.epilogue, product.addends, product.d,
              form.arithmetic.result, place, row);
      }
    }
  }
}

void evaluate(const Convolution& convolution) {
  using Pass = Convolution::Pass;
  const Convolution::Form& form = convolution.form;
  const int64_t channels = form.w[1];
  const int64_t groups = form.x[1] / channels;
  for (const ImageSizes& sizes : {form.x, form.w, form.y})
    check(std::ranges::min(sizes) > 0 && elements_of(sizes) <= INT32_MAX, "cuDNN takes no tensor of that size");
  check(form.x[0] <= 65535, "the batch is too large for a grid");
  check(form.x[1] == channels * groups && form.y[1] == form.w[0] && form.w[0] % groups == 0,
        "the channels do not fit the filters");
  check(form.arithmetic.result == form.arithmetic.operands && form.epilogue.activation != Activation::kGeluTanh &&
            (form.pass == Pass::kForward || form.epilogue == FusedEpilogue()),
        "cuDNN is not asked for such a graph");
  require_known(form.arithmetic, form.epilogue, convolution.addends);
  const auto values = [&](void* data, const ImageSizes& sizes, Pass writer) {
    std::vector<float> all(form.pass == writer ? 0 : elements_of(sizes));
    for (int64_t i = 0; i < std::ssize(all); ++i) all[i] = factor(data, i, form.arithmetic);
    return all;
  };
  const std::vector<float> x = values(convolution.x, form.x, Pass::kBackwardData);
  const std::vector<float> w = values(convolution.w, form.w, Pass::kBackwardFilter);
  const std::vector<float> y = values(convolution.y, form.y, Pass::kForward);
  std::vector<double> sums(elements_of(y.empty() ? form.y : x.empty() ? form.x : form.w));
  const Slide slide{{form.w[2], form.w[3]}, form.padding, form.strides, form.dilations};
  slide.for_each_tap(form.x, form.y, [&](int64_t in, int64_t out, int64_t r, int64_t s) {
    for (int64_t k = 0; k < form.w[0]; ++k) {
      const int64_t first = in + k / (form.w[0] / groups) * channels;
      const int64_t tap = pixel_offset(form.w, k, r, s);
      if (form.pass == Pass::kForward) {
        sums[out + k] += dot(&x[first], &w[tap], channels);
      } else if (form.pass == Pass::kBackwardData) {
        for (int64_t c = 0; c < channels; ++c) sums[first + c] += static_cast<double>(y[out + k]) * w[tap + c];
      } else {
        for (int64_t c = 0; c < channels; ++c) sums[tap + c] += static_cast<double>(y[out + k]) * x[first + c];
      }
    }
  });
  void* const result = y.empty() ? convolution.y : x.empty() ? convolution.x : convolution.w;
  for (int64_t i = 0; i < std::ssize(sums); ++i)
    store(sums[i], form.epilogue, convolution.addends, result, form.arithmetic.result, i, i % form.y[1]);
}

void evaluate(const AttentionCall& attention) {
  using enum AttentionCall::Causality;
  const AttentionCall::Form& form = attention.form;
  const auto [batch, heads, queries, depth] = form.q.sizes;
  const int64_t keys = form.k.sizes[2];
  check(is_16_bit_float(form.type) && std::max(batch, heads) <= 65535, "cuDNN takes no such attention");
  for (const AttentionCall::Layout& layout : {form.q, form.k, form.v, form.o}) {
    check(
        layout.sizes[0] == batch && heads % layout.sizes[1] == 0 && layout.sizes[3] % 8 == 0 && layout.strides[3] == 1,
        "cuDNN takes no such tensor");
    for (size_t axis = 0; axis < 3; ++axis) check(layout.strides[axis] % 8 == 0, "cuDNN loads 16 bytes at a time");
  }
  const auto offset = [&](const AttentionCall::Layout& layout, int64_t entry, int64_t head, int64_t position) {
    return entry % layout.sizes[0] * layout.strides[0] + head / (heads / layout.sizes[1]) * layout.strides[1] +
           position % layout.sizes[2] * layout.strides[2];
  };
  for (int64_t row = 0; row < batch * heads * queries; ++row) {
    const int64_t query = row % queries;
    const auto at = [&](const AttentionCall::Layout& layout, int64_t position) {
      return offset(layout, row / queries / heads, row / queries % heads, position);
    };
    const int64_t end = form.causality == kNone ? keys : query + 1 + (form.causality == kTopLeft ? 0 : keys - queries);
    const int64_t begin = form.window > 0 ? std::max<int64_t>(end - form.window, 0) : 0;
    std::vector<double> scores;
    bool is_masked = form.has_bias;
    for (int64_t key = begin; key < end; ++key) {
      double product = 0;
      for (int64_t i = 0; i < depth; ++i) {
        product += double{load_float(attention.q, form.type, at(form.q, query) + i)} *
                   load_float(attention.k, form.type, at(form.k, key) + i);
      }
      const float bias = form.has_bias ? load_float(attention.bias, DataType::kFloat32, at(form.bias, query) + key) : 0;
      is_masked = is_masked && bias <= -1e4F;
      scores.push_back(product * attention.scale + bias);
    }
    const double largest = std::ranges::max(scores);
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - largest);
    for (int64_t i = 0; i < form.v.sizes[3]; ++i) {
      double sum = is_masked ? NAN : 0;  // Nothing is promised of such a row.
      for (int64_t key = begin; key < end; ++key)
        sum += scores[key - begin] * load_float(attention.v, form.type, at(form.v, key) + i);
      store_float(attention.o, form.type, at(form.o, query) + i, static_cast<float>(sum / total));
    }
  }
}

}  // namespace ferrule::cuda
