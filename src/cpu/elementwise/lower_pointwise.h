// Binds an elementwise program to views: as a step of its own, or as the epilogue of a GEMM.
#pragma once

#include <span>
#include <vector>

#include "cpu/gemm/epilogue.h"
#include "cpu/lowering.h"

namespace ferrule::cpu {

/// Emits a program over views that broadcast to `shape`, and returns its result. That lies in `order`, or without one
/// as its operands do.
View emit_pointwise(Binder& binder, const SimdKernels& simd, const PointwiseProgram& program,
                    std::vector<View> operands, const Shape& shape, Axes order = {});
View emit_multiply(Binder& binder, const SimdKernels& simd, const View& a, const View& b, const Shape& shape,
                   const Axes& order);

/// An epilogue with the places of its operands.
class BoundEpilogue {
 public:
  BoundEpilogue() = default;
  /// The last axis of each view gives the columns, and `row_strides` step through its rows. Operand 0 is a placeholder.
  BoundEpilogue(const PointwiseProgram& program, std::span<const View> views, std::span<const int64_t> row_strides,
                RegisterEpilogue registers);

  const Epilogue& epilogue() const { return epilogue_; }
  Operands operands(const Frame& frame) const;

 private:
  Epilogue epilogue_;
  Operands operands_;
  SmallVector<Address> addresses_;
};

/// Where a GEMM is to put its sums, and what it is to do with them.
struct Sums {
  /// Row-major sums that nothing is done to.
  static Sums plain(Binder& binder, const Shape& shape);
  /// The same in a view whose rows are dense and evenly spaced.
  static Sums plain(const View& view);

  /// Adds memory that the threads of the step share. With no bytes, the address is that of an omitted view.
  Address share(Binder& binder, int64_t bytes);

  Address address{};
  int64_t row_stride = 0;
  BoundEpilogue epilogue{};
  /// Has the sums as its result and the epilogue's operands as its reads. The GEMM adds the rest.
  Work work{};
};

/// How the sums of a GEMM lie, and what it can do to them.
struct SumsLayout {
  Shape shape;
  Axes order;  ///< Its last axis gives the columns.
  RegisterEpilogue registers;
};

}  // namespace ferrule::cpu
