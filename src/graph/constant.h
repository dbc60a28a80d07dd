#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/os/files.h"
#include "core/threads.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// A tensor that is fixed when the model is built. A large one is lazy: it is read or computed when it is needed, so
/// that compiling holds one unpacked weight at a time, not all of them. It is immutable and may be used from any
/// thread.
class Constant {
 public:
  /// Constants up to this size should be resident, so that shape rules and rewrites can look at them.
  static constexpr size_t kSmallBytes = 16 << 10;
  /// Lazy constants that are chained deeper could repeat shared work many times over.
  static constexpr int kMostLazyDepth = 4;

  /// Fills `target` with the row-major bytes that start at `offset`. Both cover whole elements.
  using Reader = std::function<void(size_t offset, std::span<std::byte> target)>;
  using Producer = std::function<Tensor()>;

  static std::shared_ptr<const Constant> of(const Tensor& tensor);
  /// Elements that lie elsewhere, usually in a file, just as they would in memory. If `in_place` has them too, and is
  /// aligned, loading shares that memory.
  static std::shared_ptr<const Constant> stored(DataType type, Shape shape, Reader reader,
                                                const FileContents& in_place = {});
  /// The elements as another numeric type, converted a piece at a time as they are read.
  static std::shared_ptr<const Constant> converted(std::shared_ptr<const Constant> source, DataType type);
  /// Elements that are computed on each `load`. `depth` counts the lazy constants that are chained to do so.
  static std::shared_ptr<const Constant> computed(DataType type, Shape shape, Producer producer, int depth = 1);
  /// Floats, with each item of the first axis multiplied by its factor as it is read. One factor serves for all.
  static std::shared_ptr<const Constant> scaled(std::shared_ptr<const Constant> source, const Tensor& factors);
  /// The same elements in another shape.
  static std::shared_ptr<const Constant> reshaped(const std::shared_ptr<const Constant>& source, Shape shape);
  /// A matrix of numbers, with its rows as columns.
  static std::shared_ptr<const Constant> transposed(std::shared_ptr<const Constant> matrix);
  /// Matrices of one type and height, side by side. Reading some rows of it reads only those rows of them.
  static std::shared_ptr<const Constant> side_by_side(std::vector<std::shared_ptr<const Constant>> parts);

  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  size_t byte_size() const { return static_cast<size_t>(element_count(shape_)) * element_size(type_); }
  int depth() const { return depth_; }
  /// The float16 or bfloat16 constant that this one widens to float, or null.
  const std::shared_ptr<const Constant>& narrow_source() const { return narrow_source_; }
  /// The matrix that this one transposes, or null.
  const std::shared_ptr<const Constant>& transposed_source() const { return transposed_source_; }

  /// The tensor if it is in memory, and otherwise null.
  const Tensor* resident() const { return tensor_.type() == DataType::kUndefined ? nullptr : &tensor_; }
  /// A contiguous tensor, which must not be written to.
  Tensor load(const Threads& threads = Threads()) const;
  /// Gives access to the bytes piece by piece. Only a computed constant is loaded whole for it.
  Reader open() const;

 private:
  Constant(DataType type, Shape shape) : type_(type), shape_(std::move(shape)) {}
  std::shared_ptr<const Constant> shared() &&;

  DataType type_;
  Shape shape_;
  Tensor tensor_;
  std::function<Reader()> opener_;
  Producer producer_;
  std::shared_ptr<const Constant> narrow_source_;
  std::shared_ptr<const Constant> transposed_source_;
  int depth_ = 0;
};

using ConstantPtr = std::shared_ptr<const Constant>;

}  // namespace ferrule
