#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/os/files.h"
#include "graph/constant.h"

namespace ferrule::onnx {

/// A protocol buffer message under construction. Weights are only referred to until it is written, one at a time.
class MessageWriter {
 public:
  MessageWriter& integer(uint32_t field, int64_t value);
  MessageWriter& real(uint32_t field, float value);
  /// The 4 or 8 bytes of a number.
  MessageWriter& fixed(uint32_t field, std::string_view value);
  MessageWriter& bytes(uint32_t field, std::string_view value);
  MessageWriter& message(uint32_t field, const MessageWriter& nested);
  /// The elements as ONNX stores raw data.
  MessageWriter& elements(uint32_t field, ConstantPtr constant);

  uint64_t size() const { return size_; }
  void write_to(ByteSink& file) const;

 private:
  /// Encoded bytes, and the elements that follow them, if any.
  struct Piece {
    std::string bytes;
    ConstantPtr elements;
  };

  void append(std::string_view bytes);
  void append_varint(uint64_t value);
  void begin_payload(uint32_t field, uint64_t size);

  std::vector<Piece> pieces_;
  uint64_t size_ = 0;
};

/// Writes the elements as ONNX stores raw data: types narrower than a byte are packed.
void write_elements(const Constant& constant, ByteSink& file);

}  // namespace ferrule::onnx
