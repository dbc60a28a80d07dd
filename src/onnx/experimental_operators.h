// The experimental operators of the first opsets. They were withdrawn, but old files have them.
#pragma once

#include "onnx/upgrade_step.h"

namespace ferrule::onnx {

void affine(Upgrade& old);
void crop(Upgrade& old);
void image_scaler(Upgrade& old);
/// The first MeanVarianceNormalization.
void normalization_by_flags(Upgrade& old);
void parametric_softplus(Upgrade& old);
void scale(Upgrade& old);
void scaled_tanh(Upgrade& old);

}  // namespace ferrule::onnx
