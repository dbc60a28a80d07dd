#include "graph/constant.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/convert.h"
#include "core/integer_math.h"
#include "core/tensor_internals.h"

namespace ferrule {
namespace {

// Each reader comes with the bytes in one of its rows.
void read_side_by_side(std::span<const std::pair<Constant::Reader, size_t>> parts, size_t row_bytes, size_t offset,
                       std::span<std::byte> target) {
  if (target.empty()) return;
  const size_t end = offset + target.size();
  const size_t first_row = offset / row_bytes;
  const size_t rows = (end - 1) / row_bytes + 1 - first_row;
  size_t column = 0;
  for (const auto& [reader, width] : parts) {
    const auto block = std::make_unique_for_overwrite<std::byte[]>(rows * width);
    reader(first_row * width, {block.get(), rows * width});
    for (size_t row = 0; row < rows; ++row) {
      const size_t start = (first_row + row) * row_bytes + column;
      const size_t from = std::max(start, offset);
      const size_t to = std::min(start + width, end);
      if (from < to) std::memcpy(&target[from - offset], block.get() + row * width + (from - start), to - from);
    }
    column += width;
  }
}

}  // namespace

ConstantPtr Constant::of(const Tensor& tensor) {
  Constant constant(tensor.type(), tensor.shape());
  constant.tensor_ = tensor.contiguous();
  return std::make_shared<Constant>(std::move(constant));
}

ConstantPtr Constant::stored(DataType type, Shape shape, Reader reader, const FileContents& in_place) {
  Constant constant(type, std::move(shape));
  constant.opener_ = [reader = std::move(reader)] { return reader; };
  if (constant.byte_size() > kSmallBytes && in_place.owner &&
      reinterpret_cast<uintptr_t>(in_place.bytes.data()) % element_size(type) == 0) {
    constant.producer_ = [type, shape = constant.shape_, in_place] {
      return Tensor::borrow(type, shape, const_cast<char*>(in_place.bytes.data()), {}, in_place.owner);
    };
  }
  return std::move(constant).shared();
}

ConstantPtr Constant::converted(ConstantPtr source, DataType type) {
  Constant constant(type, source->shape());
  const bool is_narrow = source->type() == DataType::kFloat16 || source->type() == DataType::kBFloat16;
  if (is_narrow && type == DataType::kFloat32) constant.narrow_source_ = source;
  constant.depth_ = source->depth() + 1;
  constant.opener_ = [source = std::move(source), type] {
    return [read = source->open(), from = source->type(), type](size_t offset, std::span<std::byte> target) {
      std::array<uint64_t, 8192> room;
      const size_t at_once = sizeof(room) / element_size(from);
      const size_t size = element_size(type);
      for (size_t done = 0; done < target.size() / size; done += at_once) {
        const size_t count = std::min(at_once, target.size() / size - done);
        read((offset / size + done) * element_size(from),
             std::as_writable_bytes(std::span(room)).first(count * element_size(from)));
        convert(room.data(), from, &target[done * size], type, static_cast<int64_t>(count));
      }
    };
  };
  return std::move(constant).shared();
}

ConstantPtr Constant::shared() && {
  return byte_size() <= kSmallBytes ? of(load()) : std::make_shared<Constant>(std::move(*this));
}

ConstantPtr Constant::computed(DataType type, Shape shape, Producer producer, int depth) {
  Constant constant(type, std::move(shape));
  constant.producer_ = std::move(producer);
  constant.depth_ = depth;
  return std::move(constant).shared();
}

ConstantPtr Constant::scaled(ConstantPtr source, const Tensor& factors) {
  Constant constant(DataType::kFloat32, source->shape());
  constant.depth_ = source->depth() + 1;
  const size_t run = std::max<int64_t>(element_count(source->shape()) / std::max<int64_t>(factors.size(), 1), 1);
  constant.opener_ = [source = std::move(source), factors = factors.contiguous(), run] {
    return [read = source->open(), factors, run](size_t offset, std::span<std::byte> target) {
      read(offset, target);
      std::span values(reinterpret_cast<float*>(target.data()), target.size() / sizeof(float));
      for (size_t index = offset / sizeof(float); !values.empty();) {
        const size_t count = std::min(run - index % run, values.size());
        const float factor = factors.values<float>()[index / run];
        for (float& value : values.first(count)) value *= factor;
        values = values.subspan(count);
        index += count;
      }
    };
  };
  return constant.depth_ > kMostLazyDepth ? of(constant.load()) : std::move(constant).shared();
}

ConstantPtr Constant::reshaped(const ConstantPtr& source, Shape shape) {
  if (source->resident()) return of(source->resident()->reshaped(shape));
  if (source->narrow_source()) return converted(reshaped(source->narrow_source(), std::move(shape)), source->type());
  Constant constant(source->type(), std::move(shape));
  constant.depth_ = source->depth();
  constant.opener_ = source->opener_;
  if (source->producer_ && source->depth() == 0) {
    // A view of a mapped file takes no work, and so is nothing that an engine file would have to pack.
    constant.producer_ = [view = source->load().reshaped(constant.shape_)] { return view; };
  } else if (source->producer_) {
    ++constant.depth_;
    constant.producer_ = [source, shape = constant.shape_] { return source->load().reshaped(shape); };
  }
  return std::move(constant).shared();
}

ConstantPtr Constant::transposed(ConstantPtr matrix) {
  Constant constant(matrix->type(), {matrix->shape()[1], matrix->shape()[0]});
  constant.depth_ = matrix->depth() + 1;
  constant.producer_ = [matrix, shape = constant.shape_] {
    const auto rows = std::make_shared<Tensor>(matrix->load());
    return Tensor::borrow(rows->type(), shape, const_cast<void*>(rows->data()), {1, shape[0]}, rows);
  };
  constant.transposed_source_ = std::move(matrix);
  return std::move(constant).shared();
}

ConstantPtr Constant::side_by_side(std::vector<ConstantPtr> parts) {
  const auto is_widened_like_first = [&](const ConstantPtr& part) {
    return part->narrow_source() && part->narrow_source()->type() == parts[0]->narrow_source()->type();
  };
  if (std::ranges::all_of(parts, is_widened_like_first)) {
    for (ConstantPtr& part : parts) part = ConstantPtr(part->narrow_source());
    return converted(side_by_side(std::move(parts)), DataType::kFloat32);
  }
  Constant constant(parts.at(0)->type(), {parts[0]->shape()[0], 0});
  for (const ConstantPtr& part : parts) {
    constant.shape_[1] += part->shape()[1];
    constant.depth_ = std::max(constant.depth_, part->depth());
  }
  const size_t size = element_size(constant.type());
  constant.opener_ = [parts = std::move(parts), size, row_bytes = constant.shape_[1] * size] {
    std::vector<std::pair<Reader, size_t>> readers;
    readers.reserve(parts.size());
    for (const ConstantPtr& part : parts) readers.emplace_back(part->open(), part->shape()[1] * size);
    return [readers = std::move(readers), row_bytes](size_t offset, std::span<std::byte> target) {
      read_side_by_side(readers, row_bytes, offset, target);
    };
  };
  return std::move(constant).shared();
}

Tensor Constant::load(const Threads& threads) const {
  if (producer_) return producer_().contiguous();
  if (!opener_) return tensor_;
  const Reader reader = opener_();
  Buffer buffer = Buffer::long_lived(byte_size());
  constexpr size_t kPiece = size_t{2} << 20;
  threads.for_each(ceil_div(static_cast<int64_t>(byte_size()), kPiece), [&](int64_t piece, int) {
    const size_t offset = static_cast<size_t>(piece) * kPiece;
    reader(offset, {buffer.data() + offset, std::min(kPiece, byte_size() - offset)});
  });
  return TensorInternals::adopt(type_, shape_, std::move(buffer));
}

Constant::Reader Constant::open() const {
  if (opener_) return opener_();
  return [tensor = load()](size_t offset, std::span<std::byte> target) {
    if (!target.empty()) std::memcpy(target.data(), raw_elements<std::byte>(tensor) + offset, target.size());
  };
}

}  // namespace ferrule
