// What cuBLASLt and cuDNN are documented to do with their arguments, and to demand of them.
#include <algorithm>
#include <bit>
#include <vector>

#include "core/check.h"
#include "simulated_gpu/simulated_gpu.h"

namespace ferrule::cuda {
namespace {

Array operand(void* data, Arithmetic arithmetic) {
  return {data, arithmetic == Arithmetic::kFloat16 ? DataType::kFloat16 : DataType::kFloat32};
}

// TF32 keeps 10 bits of the mantissa.
float factor(const Array& array, int64_t offset, Arithmetic arithmetic) {
  const auto value = array.load<float>(offset);
  if (arithmetic != Arithmetic::kTf32 || !std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~uint32_t{0x1FFF});
}

double dot(const float* a, const float* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

int64_t elements_of(const ImageSizes& sizes) {
  check(std::ranges::min(sizes) > 0, "cuDNN takes no empty tensor");
  return int64_t{1} * sizes[0] * sizes[1] * sizes[2] * sizes[3];
}

int64_t pixel_offset(const ImageSizes& sizes, int64_t n, int64_t h, int64_t w) {
  return ((n * sizes[2] + h) * sizes[3] + w) * sizes[1];
}

struct Slide {
  Pair window;
  Pair padding;
  Pair strides;
  Pair dilations{1, 1};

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
  const auto op_rows = [](const GemmCall::Layout& layout) { return layout.is_transposed ? layout.cols : layout.rows; };
  const auto op_cols = [](const GemmCall::Layout& layout) { return layout.is_transposed ? layout.rows : layout.cols; };
  const int64_t depth = op_cols(form.a);
  check(op_rows(form.a) == form.d.rows && op_cols(form.b) == form.d.cols && op_rows(form.b) == depth &&
            !form.d.is_transposed,
        "the matrices do not fit each other");
  check(form.batch <= GemmCall::kMostBatch, "the batch is too large");
  check(form.has_bias == (product.bias != nullptr), "the epilogue and the bias do not fit each other");

  // The rows of op(a), or the columns of op(b), one after another.
  const auto lines = [&](void* data, const GemmCall::Layout& layout, int64_t item, bool are_stored_columns) {
    std::vector<float> values(layout.rows * layout.cols);
    for (int64_t col = 0; col < layout.cols; ++col) {
      for (int64_t row = 0; row < layout.rows; ++row) {
        values[are_stored_columns ? col * depth + row : row * depth + col] = factor(
            operand(data, form.arithmetic), item * layout.batch_stride + col * layout.leading + row, form.arithmetic);
      }
    }
    return values;
  };
  for (int64_t item = 0; item < form.batch; ++item) {
    const std::vector<float> a = lines(product.a, form.a, item, form.a.is_transposed);
    const std::vector<float> b = lines(product.b, form.b, item, !form.b.is_transposed);
    for (int64_t col = 0; col < form.d.cols; ++col) {
      for (int64_t row = 0; row < form.d.rows; ++row) {
        const int64_t place = item * form.d.batch_stride + col * form.d.leading + row;
        auto sum = static_cast<float>(dot(&a[row * depth], &b[col * depth], depth));
        if (product.c) sum += static_cast<const float*>(product.c)[place];
        if (form.has_bias) sum += static_cast<const float*>(product.bias)[row];
        static_cast<float*>(product.d)[place] = form.has_relu ? larger(sum, 0.0F) : sum;
      }
    }
  }
}

void evaluate(const Convolution& convolution) {
  using Pass = Convolution::Pass;
  const Convolution::Form& form = convolution.form;
  const int64_t channels = form.w[1];
  check(form.x[1] == channels * form.groups && form.y[1] == form.w[0] && form.w[0] % form.groups == 0,
        "the channels do not fit the filters");
  const auto values = [&](void* data, const ImageSizes& sizes, Pass writer) {
    std::vector<float> all(form.pass == writer ? 0 : elements_of(sizes));
    for (int64_t i = 0; i < std::ssize(all); ++i) all[i] = factor(operand(data, form.arithmetic), i, form.arithmetic);
    return all;
  };
  const std::vector<float> x = values(convolution.x, form.x, Pass::kBackwardData);
  const std::vector<float> w = values(convolution.w, form.w, Pass::kBackwardFilter);
  const std::vector<float> y = values(convolution.y, form.y, Pass::kForward);
  std::vector<double> sums(elements_of(y.empty() ? form.y : x.empty() ? form.x : form.w));
  const Slide slide{{form.w[2], form.w[3]}, form.padding, form.strides, form.dilations};
  slide.for_each_tap(form.x, form.y, [&](int64_t in, int64_t out, int64_t r, int64_t s) {
    for (int64_t k = 0; k < form.w[0]; ++k) {
      const int64_t first = in + k / (form.w[0] / form.groups) * channels;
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
  const Array result = operand(y.empty() ? convolution.y : x.empty() ? convolution.x : convolution.w, form.arithmetic);
  for (int64_t i = 0; i < std::ssize(sums); ++i) result.store(i, sums[i]);
}

void evaluate(const Pooling& pooling) {
  const Pooling::Form& form = pooling.form;
  check(form.x[1] == form.y[1] && form.padding[0] < form.window[0] && form.padding[1] < form.window[1],
        "cuDNN takes no such pooling");
  const auto* const x = static_cast<const float*>(pooling.x);
  auto* const y = static_cast<float*>(pooling.y);
  const auto for_each_element = [&](auto visit) {
    Slide{form.window, form.padding, form.strides}.for_each_tap(form.x, form.y,
                                                                [&](int64_t in, int64_t out, int64_t, int64_t) {
                                                                  for (int64_t c = 0; c < form.x[1]; ++c)
                                                                    visit(in + c, out + c);
                                                                });
  };
  const bool is_max = form.mode == Pooling::Mode::kMax;
  if (pooling.dy) {
    check(is_max, "only the gradient of a maximum is simulated");
    auto* const dx = static_cast<float*>(pooling.dx);
    std::fill_n(dx, elements_of(form.x), 0.0F);
    std::vector<bool> is_routed(elements_of(form.y));
    return for_each_element([&](int64_t in, int64_t out) {
      if (x[in] != y[out] || is_routed[out]) return;
      is_routed[out] = true;
      dx[in] += static_cast<const float*>(pooling.dy)[out];
    });
  }
  std::fill_n(y, elements_of(form.y), is_max ? -kFloatInfinity : 0);
  for_each_element([&](int64_t in, int64_t out) { y[out] = is_max ? larger(y[out], x[in]) : y[out] + x[in]; });
  if (!is_max)
    std::for_each_n(y, elements_of(form.y),
                    [&](float& sum) { sum /= static_cast<float>(form.window[0] * form.window[1]); });
}

}  // namespace ferrule::cuda
