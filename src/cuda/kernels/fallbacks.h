// What runs where cuBLASLt or cuDNN refuses a call. These take any form, and are not fast.
#pragma once

#include "cuda/kernels/pooling.h"
#include "cuda/library_calls.h"

namespace ferrule::cuda {

/// Stores the element of a result that has this sum. An addend is used if it is not null.
FERRULE_ON_ANY_DEVICE void finish(float sum, Activation activation, const EpilogueOperands& addends, void* result,
                                  DataType type, int64_t offset, int64_t channel) {
  if (addends.residual) sum += load_float(addends.residual, type, offset);
  if (addends.bias) sum += load_float(addends.bias, type, channel);
  if (activation == Activation::kGeluTanh) {
    sum = apply(Opcode::kGeluTanh, sum, 0, 0, 0, 0);
  } else if (activation != Activation::kNone) {
    sum = clamp(sum, 0, kFloatInfinity);
  }
  store_float(result, type, offset, sum);
}

/// Adds in two levels, so that the error of a long sum grows as a library's does.
class LongSum {
 public:
  FERRULE_ON_ANY_DEVICE void add(float term) {
    recent_ += term;
    if (++terms_ % kRun != 0) return;
    earlier_ += recent_;
    recent_ = 0;
  }
  FERRULE_ON_ANY_DEVICE float total() const { return earlier_ + recent_; }

 private:
  static constexpr uint32_t kRun = 128;

  float earlier_ = 0;
  float recent_ = 0;
  uint32_t terms_ = 0;
};

/// An epilogue alone, in place.
struct FinishSums {
  int64_t rows_of_sums = 0;
  int64_t channels = 0;
  int64_t row_stride = 0;
  DataType type = DataType::kFloat32;
  Activation activation = Activation::kNone;
  EpilogueOperands addends;
  void* sums = nullptr;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return rows_of_sums * channels; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const int64_t offset = index / channels * row_stride + index % channels;
    finish(load_float(sums, type, offset), activation, addends, sums, type, offset, index % channels);
  }
};

struct PlainGemm {
  GemmCall call;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return call.form.batch * call.form.d.rows * call.form.d.cols; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const GemmCall::Form& form = call.form;
    const int64_t row = index % form.d.rows;
    const int64_t col = index / form.d.rows % form.d.cols;
    const int64_t item = index / form.d.rows / form.d.cols;
    const auto element = [&](const void* data, const GemmCall::Layout& layout, bool transposes, int64_t i, int64_t j) {
      const int64_t place = transposes ? i * layout.leading + j : j * layout.leading + i;
      return load_float(data, form.arithmetic.operands, item * layout.batch_stride + place);
    };
    LongSum sum;
    for (int64_t k = 0; k < (form.transposes_a ? form.a.rows : form.a.cols); ++k)
      sum.add(element(call.a, form.a, form.transposes_a, row, k) * element(call.b, form.b, form.transposes_b, k, col));
    finish(sum.total(), form.epilogue.activation, call.addends, call.d, form.arithmetic.result,
           item * form.d.batch_stride + col * form.d.leading + row, row);
  }
};

struct PlainConvolution {
  using Pass = Convolution::Pass;

  Convolution call;

  FERRULE_ON_ANY_DEVICE const ImageSizes& written() const {
    return call.form.pass == Pass::kForward        ? call.form.y
           : call.form.pass == Pass::kBackwardData ? call.form.x
                                                   : call.form.w;
  }
  FERRULE_ON_ANY_DEVICE WindowAxis axis(int i) const {
    const Convolution::Form& form = call.form;
    return {form.x[2 + i], form.y[2 + i], form.w[2 + i], form.strides[i], form.dilations[i], form.padding[i]};
  }
  FERRULE_ON_ANY_DEVICE int64_t filters_in_group() const { return call.form.w[0] / (call.form.x[1] / call.form.w[1]); }
  FERRULE_ON_ANY_DEVICE float at(const void* data, const ImageSizes& sizes, int64_t n, int64_t c, int64_t h,
                                 int64_t w) const {
    return load_float(data, call.form.arithmetic.operands, ((n * sizes[2] + h) * sizes[3] + w) * sizes[1] + c);
  }

  FERRULE_ON_ANY_DEVICE float of_y(const ImageElement& y) const {
    const Convolution::Form& form = call.form;
    const int64_t first = y.channel / filters_in_group() * form.w[1];
    LongSum sum;
    for (int64_t r = 0; r < form.w[2]; ++r) {
      for (int64_t s = 0; s < form.w[3]; ++s) {
        const int64_t h = axis(0).position(y.row, r);
        const int64_t w = axis(1).position(y.column, s);
        if (!axis(0).contains(h) || !axis(1).contains(w)) continue;
        for (int64_t c = 0; c < form.w[1]; ++c)
          sum.add(at(call.x, form.x, y.item, first + c, h, w) * at(call.w, form.w, y.channel, c, r, s));
      }
    }
    return sum.total();
  }

  FERRULE_ON_ANY_DEVICE float of_x(const ImageElement& x) const {
    const Convolution::Form& form = call.form;
    const int64_t first = x.channel / form.w[1] * filters_in_group();
    LongSum sum;
    for (int64_t r = 0, h = 0; r < form.w[2]; ++r) {
      for (int64_t s = 0, w = 0; s < form.w[3]; ++s) {
        if (!find_output(axis(0), x.row, r, h) || !find_output(axis(1), x.column, s, w)) continue;
        for (int64_t k = first; k < first + filters_in_group(); ++k)
          sum.add(at(call.y, form.y, x.item, k, h, w) * at(call.w, form.w, k, x.channel % form.w[1], r, s));
      }
    }
    return sum.total();
  }

  FERRULE_ON_ANY_DEVICE float of_w(const ImageElement& tap) const {
    const Convolution::Form& form = call.form;
    const int64_t channel = tap.item / filters_in_group() * form.w[1] + tap.channel;
    LongSum sum;
    for (int64_t pixel = 0; pixel < form.y[0] * form.y[2] * form.y[3]; ++pixel) {
      const ImageElement y(pixel, form.y[2], form.y[3], 1);
      const int64_t h = axis(0).position(y.row, tap.row);
      const int64_t w = axis(1).position(y.column, tap.column);
      if (axis(0).contains(h) && axis(1).contains(w))
        sum.add(at(call.y, form.y, y.item, tap.item, y.row, y.column) * at(call.x, form.x, y.item, channel, h, w));
    }
    return sum.total();
  }

  FERRULE_ON_ANY_DEVICE int64_t count() const { return elements_of(written()); }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const DataType type = call.form.arithmetic.result;
    const ImageElement element(index, written()[2], written()[3], written()[1]);
    if (call.form.pass == Pass::kBackwardData) return store_float(call.x, type, index, of_x(element));
    if (call.form.pass == Pass::kBackwardFilter) return store_float(call.w, type, index, of_w(element));
    finish(of_y(element), call.form.epilogue.activation, call.addends, call.y, type, index, element.channel);
  }
};

}  // namespace ferrule::cuda
