#include "graph/constant.h"

#include <cstring>

#include "core/integer_math.h"
#include "core/tensor_internals.h"

namespace ferrule {

ConstantPtr Constant::of(const Tensor& tensor) {
  Constant constant(tensor.type(), tensor.shape());
  constant.tensor_ = tensor.contiguous();
  return std::make_shared<Constant>(std::move(constant));
}

ConstantPtr Constant::stored(DataType type, Shape shape, Reader reader) {
  Constant constant(type, std::move(shape));
  constant.reader_ = std::move(reader);
  if (constant.byte_size() <= kSmallBytes) return of(constant.load());
  return std::make_shared<Constant>(std::move(constant));
}

ConstantPtr Constant::computed(DataType type, Shape shape, Producer producer, int depth) {
  Constant constant(type, std::move(shape));
  constant.producer_ = std::move(producer);
  constant.depth_ = depth;
  if (constant.byte_size() <= kSmallBytes) return of(constant.load());
  return std::make_shared<Constant>(std::move(constant));
}

Tensor Constant::load(const Threads& threads) const {
  if (producer_) return producer_().contiguous();
  if (!reader_) return tensor_;
  Buffer buffer = Buffer::long_lived(byte_size());
  constexpr size_t kPiece = size_t{2} << 20;
  threads.for_each(ceil_div(static_cast<int64_t>(byte_size()), kPiece), [&](int64_t piece, int) {
    const size_t offset = static_cast<size_t>(piece) * kPiece;
    reader_(offset, {buffer.data() + offset, std::min(kPiece, byte_size() - offset)});
  });
  return TensorInternals::adopt(type_, shape_, std::move(buffer));
}

Constant::Reader Constant::open() const {
  if (reader_) return reader_;
  return [tensor = load()](size_t offset, std::span<std::byte> target) {
    if (!target.empty()) std::memcpy(target.data(), raw_elements<std::byte>(tensor) + offset, target.size());
  };
}

}  // namespace ferrule
