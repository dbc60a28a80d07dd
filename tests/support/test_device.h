// A second device for tests. The host cannot read its addresses, and its work runs late, on another thread.
#pragma once

#include <atomic>

#include "ferrule/device.h"

namespace ferrule {

/// It runs Add, Mul, Relu, MatMul and the layout operators, none of them fused. It declines MatMul of vectors.
/// "test" and "other" are two of its kind, and the second has no MatMul.
Device test_device();
Device other_test_device();

/// The copies between these devices and the host so far.
inline std::atomic<int> test_uploads{0};
inline std::atomic<int> test_downloads{0};

}  // namespace ferrule
