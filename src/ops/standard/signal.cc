// Fourier transforms, and the windows and filters that go with them. All are computed in double precision.
#include "ops/standard/signal.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

using Complex = std::complex<double>;

// The forward transform of one length. A length that is not a power of two is turned into a convolution of a longer
// one that is (Bluestein's algorithm).
class Fourier {
 public:
  Fourier(KernelContext& context, int64_t length)
      : length_(length),
        padded_(padded_length(length)),
        roots_(context.scratch<Complex>(padded_ / 2)),
        work_(context, padded_) {
    for (int64_t i = 0; i < padded_ / 2; ++i) roots_[i] = turn(2 * i, padded_);
    if (padded_ == length_) return;
    chirp_ = context.scratch<Complex>(length_);
    filter_ = context.scratch<Complex>(padded_);
    std::ranges::fill(filter_, 0);
    for (int64_t i = 0; i < length_; ++i) {
      chirp_[i] = turn(i * i % (2 * length_), length_);
      filter_[i] = filter_[(padded_ - i) % padded_] = std::conj(chirp_[i]) / static_cast<double>(padded_);
    }
    transform_padded(filter_);
  }

  // The spectrum of `sample(0)`, `sample(1)` and so on. It lasts until the next call from that worker.
  std::span<const Complex> transform(int worker, FunctionRef<Complex(int64_t)> sample) const {
    const std::span<Complex> data = work_[worker];
    for (int64_t i = 0; i < padded_; ++i) data[i] = i < length_ ? sample(i) : 0;
    for (size_t i = 0; i < chirp_.size(); ++i) data[i] *= chirp_[i];
    transform_padded(data);
    if (chirp_.empty()) return data;
    for (int64_t i = 0; i < padded_; ++i) data[i] = std::conj(data[i] * filter_[i]);
    transform_padded(data);
    for (int64_t i = 0; i < length_; ++i) data[i] = std::conj(data[i]) * chirp_[i];
    return data.first(length_);
  }

 private:
  static int64_t padded_length(int64_t length) {
    check(length <= INT32_MAX, "a transform of length {} is too long", length);
    const auto size = static_cast<uint64_t>(length);
    return static_cast<int64_t>(std::has_single_bit(size) ? size : std::bit_ceil(2 * size - 1));
  }

  // Clockwise, by a fraction of half a circle.
  static Complex turn(int64_t numerator, int64_t denominator) {
    return std::polar(1.0, -std::numbers::pi * static_cast<double>(numerator) / static_cast<double>(denominator));
  }

  void transform_padded(std::span<Complex> data) const {
    for (int64_t i = 1, reversed = 0; i < padded_; ++i) {
      int64_t bit = padded_ / 2;
      for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
      reversed |= bit;
      if (i < reversed) std::swap(data[i], data[reversed]);
    }
    for (int64_t half = 1, step = padded_ / 2; half < padded_; half *= 2, step /= 2) {
      for (int64_t first = 0; first < padded_; first += 2 * half) {
        for (int64_t i = 0; i < half; ++i) {
          const Complex odd = data[first + half + i] * roots_[i * step];
          data[first + half + i] = data[first + i] - odd;
          data[first + i] += odd;
        }
      }
    }
  }

  int64_t length_;
  int64_t padded_;
  std::span<Complex> roots_;
  WorkerScratch<Complex> work_;
  std::span<Complex> chirp_;
  std::span<Complex> filter_;
};

// Reads a tensor whose last axis holds a real part and perhaps an imaginary one.
class Samples {
 public:
  Samples(KernelContext& context, const Tensor& tensor)
      : data_(context.scratch_converted(tensor, DataType::kFloat64).values<double>().data()), parts_(tensor.dim(-1)) {}

  Complex operator[](int64_t i) const { return {data_[i * parts_], parts_ == 2 ? data_[2 * i + 1] : 0}; }

 private:
  const double* data_;
  int64_t parts_;
};

void check_parts(const Dims& shape) {
  check(!differs(shape.back(), 1) || !differs(shape.back(), 2), "the last axis of {} must have size 1 or 2", shape);
}

Dim positive_length(const Dim& length, std::string_view what) {
  check(!length.is_constant() || length.value() > 0, "{} must be positive, not {}", what, length);
  return length;
}

int signal_axis(int64_t given, size_t rank) {
  const int axis = normalize_axis(given, rank);
  check(axis + 1 < static_cast<int>(rank),
        "the last axis holds the parts of complex numbers, and cannot be transformed");
  return axis;
}

void dft_rule(ShapeContext& context) {
  require_class(context, 0, kFloats);
  Dims shape = shape_of_least_rank(context, 0, 2);
  check_parts(shape);
  context.set_shape(0, Dims(shape.size()));
  const Dim given_axis = context.has_input(2) ? single_element(context, 2, "the axis") : -2;
  if (!given_axis.is_constant()) return;
  Dim& size = shape[signal_axis(given_axis.value(), shape.size())];
  const bool one_sided = context.attributes().as<DftAttributes>().is_one_sided;
  const bool to_real = context.attributes().as<DftAttributes>().gives_reals();
  check(!one_sided || !differs(shape.back(), to_real ? 2 : 1),
        "a one-sided transform goes from real to complex, and its inverse back");
  if (to_real) size = (size - 1) * 2;
  size = positive_length(context.has_input(1) ? single_element(context, 1, "the length") : size, "the length");
  if (one_sided && !to_real) size = size / 2 + 1;
  shape.back() = to_real ? 1 : 2;
  context.set_shape(0, std::move(shape));
}

void dft_kernel(KernelContext& context) {
  Shape shape = context.input(0).shape();
  const int axis = signal_axis(context.has_input(2) ? to_int(context.input(2)) : -2, shape.size());
  shape.pop_back();
  const bool inverse = context.attributes().as<DftAttributes>().is_inverse;
  const bool to_real = context.attributes().as<DftAttributes>().gives_reals();
  const int64_t outputs = context.output().dim(axis);
  const int64_t length = context.has_input(1) ? to_int(context.input(1)) : (to_real ? outputs : shape[axis]);
  const Fourier fourier(context, length);
  const Samples x(context, context.input(0));
  compute_as(context, DataType::kFloat64, context.output(), [&](Tensor& result) {
    double* const y = result.mutable_values<double>().data();
    for_each_lane(context, shape, axis, [&](const Lane& lane) {
      // The inverse is the forward transform of the conjugate, conjugated and scaled.
      const std::span<const Complex> spectrum = fourier.transform(lane.worker, [&](int64_t i) {
        const bool mirrored = to_real && i > length / 2;
        const int64_t source = mirrored ? length - i : i;
        const Complex value = source < lane.length ? x[lane[source]] : 0;
        return inverse != mirrored ? std::conj(value) : value;
      });
      for (int64_t i = 0; i < outputs; ++i) {
        const Complex value = inverse ? std::conj(spectrum[i]) / static_cast<double>(length) : spectrum[i];
        const int64_t offset = lane.within(outputs, i);
        y[to_real ? offset : 2 * offset] = value.real();
        if (!to_real) y[2 * offset + 1] = value.imag();
      }
    });
  });
}

void stft_rule(ShapeContext& context) {
  require_common_type(context, kFloats, {2});
  context.set_shape(0, {Dim(), Dim(), Dim(), 2});
  // Exporters leave the last axis off a real signal.
  const Dims& signal = context.shape(0);
  if (signal.size() != 2) check_parts(context.shape(0, 3));
  const Dim step = positive_length(single_element(context, 1, "the step"), "the step");
  Dim length = context.has_input(2) ? context.input(2).dim(0) : signal[1];
  if (context.has_input(3)) length = single_element(context, 3, "the frame length");
  require_shape(context, 2, {positive_length(length, "the frame length")}, "the window");
  const Dim room = signal[1] - length;
  check(!is_negative(room), "a frame of {} does not fit a signal of {}", length, signal[1]);
  context.set_shape(0, {signal[0], room / step + 1,
                        context.attributes().as<StftAttributes>().is_one_sided ? length / 2 + 1 : length, 2});
}

void stft_kernel(KernelContext& context) {
  const Tensor& signal = context.input(0);
  const int64_t samples = signal.dim(1);
  const int64_t step = to_int(context.input(1));
  const auto window = context.has_input(2)
                          ? context.scratch_converted(context.input(2), DataType::kFloat64).values<double>()
                          : std::span<const double>();
  const int64_t length =
      context.has_input(3) ? to_int(context.input(3)) : (window.empty() ? samples : std::ssize(window));
  const Fourier fourier(context, length);
  const Samples x(context, signal.rank() == 2 ? signal.reshaped({signal.size(), 1}) : signal);
  compute_as(context, DataType::kFloat64, context.output(), [&](Tensor& result) {
    const int64_t frames = result.dim(1);
    const int64_t bins = result.dim(2);
    auto* const y = static_cast<Complex*>(result.mutable_data());
    for_each_item(context, result.dim(0) * frames, length, [&](int64_t frame, int worker) {
      const int64_t first = frame / frames * samples + frame % frames * step;
      const auto sample = [&](int64_t i) { return x[first + i] * (window.empty() ? 1 : window[i]); };
      std::ranges::copy(fourier.transform(worker, sample).first(bins), y + frame * bins);
    });
  });
}

void set_requested_type(ShapeContext& context) {
  context.set_type(0, context.attributes().data_type("output_datatype", DataType::kFloat32));
}

void window_rule(ShapeContext& context) {
  set_requested_type(context);
  const Dim size = single_element(context, 0, "the size");
  check(!is_negative(size), "the size cannot be {}", size);
  context.set_shape(0, {size});
}

void cosine_window(KernelContext& context, double a0, double a1, double a2) {
  const int64_t period = context.output().size() - (context.attributes().flag("periodic", true) ? 0 : 1);
  generate(context, context.output(), [&](int64_t i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(period);
    return period == 0 ? 1 : a0 - a1 * std::cos(angle) + a2 * std::cos(2 * angle);
  });
}

void hamming_kernel(KernelContext& context) {
  const auto coefficient = [&](std::string_view name, double usual) {
    return context.attributes().has(name) ? context.attributes().real(name) : usual;
  };
  cosine_window(context, coefficient("alpha", 25.0 / 46), coefficient("beta", 21.0 / 46), 0);
}

void mel_rule(ShapeContext& context) {
  set_requested_type(context);
  context.set_shape(0, {positive_length(single_element(context, 1, "the length"), "the length") / 2 + 1,
                        positive_length(single_element(context, 0, "the number of bands"), "the number of bands")});
}

void mel_kernel(KernelContext& context) {
  const int64_t bands = context.output().dim(1);
  const double length = to_double(context.input(1));
  const double rate = to_double(context.input(2));
  check(rate > 0, "the sample rate must be positive, not {}", rate);
  // The mel scale is the logarithm of this, so equal steps on it are equal ratios here.
  const double low = 1 + to_double(context.input(3)) / 700;
  const double high = 1 + to_double(context.input(4)) / 700;
  const std::span<double> edges = context.scratch<double>(bands + 2);
  for (size_t i = 0; i < edges.size(); ++i) {
    const double hertz =
        700 * (low * std::pow(high / low, static_cast<double>(i) / static_cast<double>(edges.size())) - 1);
    edges[i] = std::floor((length + 1) * hertz / rate);
  }
  generate(context, context.output(), [&](int64_t i) {
    const int64_t row = i / bands;
    const auto bin = static_cast<double>(row);
    const double center = edges[i % bands + 1];
    const double foot = edges[i % bands + (bin < center ? 0 : 2)];
    if (bin == center) return 1.0;
    return foot == center ? 0 : std::max((bin - foot) / (center - foot), 0.0);
  });
}

}  // namespace

void add_signal_ops(Registry& registry) {
  registry.add({.name = "DFT",
                .inputs = {1, 3},
                .attributes = typed<DftAttributes>,
                .shape_rule = dft_rule,
                .kernel = dft_kernel,
                .shape_inputs = {1, 2}});
  registry.add({.name = "STFT",
                .inputs = {2, 4},
                .attributes = typed<StftAttributes>,
                .shape_rule = stft_rule,
                .kernel = stft_kernel,
                .shape_inputs = {1, 3}});
  registry.add({.name = "MelWeightMatrix",
                .inputs = 5,
                .attributes = "output_datatype",
                .shape_rule = mel_rule,
                .kernel = mel_kernel,
                .shape_inputs = {0, 1}});
  const auto add_window = [&](std::string_view name, void (*kernel)(KernelContext&),
                              const char* attributes = "output_datatype periodic") {
    registry.add(
        {.name = name, .attributes = attributes, .shape_rule = window_rule, .kernel = kernel, .shape_inputs = {0}});
  };
  add_window("BlackmanWindow", [](KernelContext& context) { cosine_window(context, 0.42, 0.5, 0.08); });
  add_window("HammingWindow", hamming_kernel, "alpha beta output_datatype periodic");
  add_window("HannWindow", [](KernelContext& context) { cosine_window(context, 0.5, 0.5, 0); });
}

}  // namespace ferrule
