#include "onnx/wire.h"

#include <cstring>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>

namespace ferrule::onnx {
namespace {

using protozero::pbf_wire_type;

constexpr uint32_t code_of(pbf_wire_type type) { return static_cast<uint32_t>(type); }

uint64_t take_varint(std::string_view& bytes) {
  const char* position = bytes.data();
  try {
    const uint64_t value = protozero::decode_varint(&position, bytes.data() + bytes.size());
    bytes.remove_prefix(position - bytes.data());
    return value;
  } catch (const protozero::exception&) {
    fail(ErrorCode::kInvalidModel, "the data is damaged or cut short in the middle of a number");
  }
}

std::string_view take_bytes(std::string_view& bytes, uint64_t count) {
  require(count <= bytes.size(), "the data is damaged or cut short: a field of {} bytes has only {} left", count,
          bytes.size());
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

}  // namespace

// protozero's own pbf_reader cuts lengths to 32 bits.
bool Fields::next() {
  if (rest_.empty()) return false;
  const uint64_t tag = take_varint(rest_);
  number_ = tag >> 3U;
  wire_type_ = tag & 7U;
  require(number_ != 0, "the data is damaged: a field has the number 0");
  switch (static_cast<pbf_wire_type>(wire_type_)) {
    case pbf_wire_type::varint: varint_ = take_varint(rest_); break;
    case pbf_wire_type::fixed32: payload_ = take_bytes(rest_, sizeof(float)); break;
    case pbf_wire_type::fixed64: payload_ = take_bytes(rest_, sizeof(double)); break;
    case pbf_wire_type::length_delimited: payload_ = take_bytes(rest_, take_varint(rest_)); break;
    default: fail(ErrorCode::kInvalidModel, "the data is damaged: field {} has the wire type {}", number_, wire_type_);
  }
  return true;
}

void Fields::expect(uint32_t wire_type) const {
  require(wire_type_ == wire_type, "the data is damaged: field {} has the wire type {} instead of {}", number_,
          wire_type_, wire_type);
}

int64_t Fields::integer() const {
  expect(code_of(pbf_wire_type::varint));
  return static_cast<int64_t>(varint_);
}

float Fields::real() const {
  expect(code_of(pbf_wire_type::fixed32));
  float value = 0;
  std::memcpy(&value, payload_.data(), sizeof(value));
  return value;
}

std::string_view Fields::bytes() const {
  expect(code_of(pbf_wire_type::length_delimited));
  return payload_;
}

void Fields::for_each_integer(FunctionRef<void(int64_t)> visit) const {
  if (wire_type_ == code_of(pbf_wire_type::varint)) return visit(integer());
  for (std::string_view packed = bytes(); !packed.empty();) visit(static_cast<int64_t>(take_varint(packed)));
}

std::string_view Fields::fixed_width_entries(size_t width) const {
  if (wire_type_ != code_of(pbf_wire_type::length_delimited)) {
    expect(code_of(width == sizeof(float) ? pbf_wire_type::fixed32 : pbf_wire_type::fixed64));
  }
  require(payload_.size() % width == 0, "the data is damaged: field {} ends in the middle of a number", number_);
  return payload_;
}

}  // namespace ferrule::onnx
