#pragma once

#include "cpu/lowering.h"

namespace ferrule::cpu {

/// As `convert`, on vectors where there is a kernel for the two types.
void convert_fast(const SimdKernels& simd, const void* source, DataType from, void* target, DataType to, int64_t count);

/// Emits a copy between two views of one shape and of different types.
void emit_conversion(Binder& binder, const SimdKernels& simd, const View& source, const View& target);

}  // namespace ferrule::cpu
