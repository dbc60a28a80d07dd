// Fourier transforms. The transpose of one is the inverse, but for a factor.
#include "ops/standard/signal.h"

#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

Tensors transformed(const Backward& b) {
  const auto settings = b.attributes().as<DftAttributes>();
  const int64_t axis = normalize_axis(b.has(2) ? b.integers(2)[0] : -2, b.x().rank());
  const int64_t length = b.has(1) ? b.integers(1)[0] : (settings.is_inverse ? b.y() : b.x()).dim(axis);
  const auto size = static_cast<double>(length);
  Tensor result =
      op("DFT", {b.g(), Tensor::scalar(length), Tensor::scalar(axis)}, {{"inverse", !settings.is_inverse}}) *
      (settings.is_inverse ? 1 / size : size);
  if (settings.gives_reals()) {
    // Each bin of the lower half has stood for its mirror image too, and those of the upper half were not read.
    Shape uses(length);
    for (int64_t bin = 0; bin < length; ++bin) ++uses[std::min(bin, length - bin)];
    Shape shape(b.x().rank() - axis, 1);
    shape[0] = length;
    result = result * cast(with_shape(ints(uses), shape), result.type()).to(result.device());
  }
  return {resized_at_end(result, b.x().shape())};
}

Tensors transform_frames(const Call& call) {
  const Tensor signal = call.x().rank() == 2 ? expand_dims(call.x(), 2) : call.x();
  const int64_t step = call.integers(1)[0];
  const int64_t length = call.has(3) ? call.integers(3)[0] : call.has(2) ? call.x(2).size() : signal.dim(1);
  const int64_t count = (signal.dim(1) - length) / step + 1;
  Shape samples;
  for (int64_t i = 0; i < count * length; ++i) samples.push_back(i / length * step + i % length);
  Tensor frames = with_shape(index_select(signal, 1, ints(samples)), {signal.dim(0), count, length, signal.dim(2)});
  if (call.has(2)) frames = frames * expand_dims(call.x(2), 1);
  const Tensor spectra = op("DFT", {frames});
  return {call.attributes().as<StftAttributes>().is_one_sided ? slice(spectra, 2, 0, length / 2 + 1) : spectra};
}

}  // namespace

void add_signal_gradients(Gradients& table) {
  table["DFT"] = {transformed};
  table["STFT"] = {.parts = transform_frames};
}

}  // namespace ferrule::train
