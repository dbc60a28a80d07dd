#include "onnx/message_writer.h"

#include <algorithm>
#include <array>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>

#include "core/bit_stream.h"
#include "core/data_type.h"
#include "onnx/tensor_reader.h"

namespace ferrule::onnx {
namespace {

using protozero::pbf_wire_type;

uint64_t tag_of(uint32_t field, pbf_wire_type type) { return uint64_t{field} << 3U | static_cast<uint32_t>(type); }

}  // namespace

MessageWriter& MessageWriter::integer(uint32_t field, int64_t value) {
  append_varint(tag_of(field, pbf_wire_type::varint));
  append_varint(static_cast<uint64_t>(value));
  return *this;
}

MessageWriter& MessageWriter::real(uint32_t field, float value) {
  return fixed(field, {reinterpret_cast<const char*>(&value), sizeof(value)});
}

MessageWriter& MessageWriter::fixed(uint32_t field, std::string_view value) {
  append_varint(tag_of(field, value.size() == sizeof(uint32_t) ? pbf_wire_type::fixed32 : pbf_wire_type::fixed64));
  append(value);
  return *this;
}

MessageWriter& MessageWriter::bytes(uint32_t field, std::string_view value) {
  begin_payload(field, value.size());
  append(value);
  return *this;
}

MessageWriter& MessageWriter::message(uint32_t field, const MessageWriter& nested) {
  begin_payload(field, nested.size_);
  const uint64_t total = size_ + nested.size_;
  for (const Piece& piece : nested.pieces_) {
    append(piece.bytes);
    pieces_.back().elements = piece.elements;
  }
  size_ = total;
  return *this;
}

MessageWriter& MessageWriter::elements(uint32_t field, ConstantPtr constant) {
  const uint64_t size = packed_size(constant->type(), element_count(constant->shape()));
  begin_payload(field, size);
  pieces_.back().elements = std::move(constant);
  size_ += size;
  return *this;
}

void MessageWriter::write_to(ByteSink& file) const {
  for (const Piece& piece : pieces_) {
    file.write(piece.bytes);
    if (piece.elements) write_elements(*piece.elements, file);
  }
}

void MessageWriter::append(std::string_view bytes) {
  if (pieces_.empty() || pieces_.back().elements) pieces_.emplace_back();
  pieces_.back().bytes += bytes;
  size_ += bytes.size();
}

void MessageWriter::append_varint(uint64_t value) {
  std::array<char, protozero::max_varint_length> bytes{};
  append({bytes.data(), static_cast<size_t>(protozero::add_varint_to_buffer(bytes.data(), value))});
}

void MessageWriter::begin_payload(uint32_t field, uint64_t size) {
  append_varint(tag_of(field, pbf_wire_type::length_delimited));
  append_varint(size);
}

void write_elements(const Constant& constant, ByteSink& file) {
  constexpr size_t kChunkBytes = 1 << 20;
  const Constant::Reader read = constant.open();
  const size_t bits = bit_width(constant.type());
  std::string chunk;
  for (size_t offset = 0; offset < constant.byte_size(); offset += kChunkBytes) {
    chunk.resize(std::min(kChunkBytes, constant.byte_size() - offset));
    read(offset, std::as_writable_bytes(std::span(chunk)));
    if (bits < 8) chunk = bit_packed(chunk, bits);
    file.write(chunk);
  }
}

}  // namespace ferrule::onnx
