#include "onnx/stream_reader.h"

#include <istream>
#include <protozero/types.hpp>

#include "core/buffer.h"
#include "io/mistaken_files.h"
#include "onnx/schema.h"
#include "onnx/tensor_writer.h"
#include "onnx/wire.h"

namespace ferrule::onnx {
namespace {

using protozero::pbf_wire_type;

// No file can have this name.
constexpr std::string_view kHeld{"\0held", 5};
constexpr int kDeepestMessage = 400;
constexpr uint64_t kUntilTheEnd = UINT64_MAX;

/// The messages on the way to a weight.
enum class Message : uint8_t { kModel, kGraph, kNode, kAttribute, kTensor, kOther };

Message content_of(Message parent, uint64_t field) {
  if (parent == Message::kModel && field == ModelField::kGraph) return Message::kGraph;
  if (parent == Message::kGraph && field == GraphField::kNode) return Message::kNode;
  if (parent == Message::kGraph && field == GraphField::kInitializer) return Message::kTensor;
  if (parent == Message::kNode && field == NodeField::kAttribute) return Message::kAttribute;
  if (parent == Message::kAttribute && field == AttributeField::kTensor) return Message::kTensor;
  if (parent == Message::kAttribute && field == AttributeField::kGraph) return Message::kGraph;
  return Message::kOther;
}

// Copies a message as it arrives, except that large raw data is held apart and referred to as external.
class Splitter {
 public:
  Splitter(std::istream& stream, std::string_view start) : stream_(stream), start_(start) {}

  MessageWriter split(Message kind, uint64_t end, int depth) {
    require(depth < kDeepestMessage, "its messages are nested more than {} deep", kDeepestMessage);
    MessageWriter message;
    while (end == kUntilTheEnd ? !is_at_end() : position_ < end) {
      const uint64_t tag = read_varint();
      require(tag >> 3 > 0 && tag <= UINT32_MAX, "a field has the number {}", tag >> 3);
      const auto field = static_cast<uint32_t>(tag >> 3);
      switch (const auto wire_type = static_cast<pbf_wire_type>(tag & 7)) {
        case pbf_wire_type::varint: message.integer(field, static_cast<int64_t>(read_varint())); break;
        case pbf_wire_type::fixed32: message.fixed(field, read_text(sizeof(uint32_t))); break;
        case pbf_wire_type::fixed64: message.fixed(field, read_text(sizeof(uint64_t))); break;
        case pbf_wire_type::length_delimited: copy_payload(kind, field, end, depth, message); break;
        default: fail(ErrorCode::kInvalidModel, "a field has the unknown wire type {}", static_cast<int>(wire_type));
      }
    }
    require(end == kUntilTheEnd || position_ == end, "a field runs past the end of its message");
    return message;
  }

  std::optional<Extent> find(std::string_view location, uint64_t index, uint64_t size) const {
    if (location != kHeld) return std::nullopt;
    require(index < held_.size() && held_[index].bytes.size() == size,
            "it needs {} bytes of data, but has another number", size);
    return Extent::of(held_[index]);
  }

 private:
  void copy_payload(Message parent, uint32_t field, uint64_t end, int depth, MessageWriter& message) {
    const uint64_t size = read_varint();
    require(position_ <= end && size < end - position_ + (end == kUntilTheEnd ? 0 : 1),
            "a field runs past the end of its message");
    const Message kind = content_of(parent, field);
    if (size > Constant::kSmallBytes && kind != Message::kOther) {
      message.message(field, split(kind, position_ + size, depth + 1));
    } else if (size > Constant::kSmallBytes && parent == Message::kTensor && field == TensorField::kRawData) {
      refer_to_external_data(message, kHeld, held_.size(), size);
      const auto buffer = std::make_shared<Buffer>(Buffer::long_lived(size));
      auto* const bytes = reinterpret_cast<char*>(buffer->data());
      read(bytes, size);
      held_.push_back({{bytes, size}, buffer});
    } else {
      message.bytes(field, read_text(size));
    }
  }

  bool is_at_end() { return start_.empty() && stream_.peek() == std::istream::traits_type::eof(); }

  void read(char* target, uint64_t size) {
    const size_t early = start_.copy(target, size);
    start_.remove_prefix(early);
    stream_.read(target + early, static_cast<std::streamsize>(size - early));
    position_ += early + stream_.gcount();
    if (stream_.bad()) fail(ErrorCode::kFile, "reading failed after {} bytes", position_);
    require(early + stream_.gcount() == size, "it ends in the middle of a field, after {} bytes", position_);
  }

  // A piece at a time, so that a wrong length does not take memory that the stream cannot fill.
  std::string read_text(uint64_t size) {
    constexpr uint64_t kPiece = 1 << 20;
    std::string text;
    while (text.size() < size) {
      const size_t done = text.size();
      text.resize(done + std::min(kPiece, size - done));
      read(&text[done], text.size() - done);
    }
    return text;
  }

  uint64_t read_varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      char byte = 0;
      read(&byte, 1);
      value |= uint64_t{static_cast<uint8_t>(byte) & 0x7FU} << shift;
      if ((byte & 0x80) == 0) return value;
    }
    fail(ErrorCode::kInvalidModel, "a number is too long");
  }

  std::istream& stream_;
  std::string_view start_;
  uint64_t position_ = 0;
  std::vector<FileContents> held_;
};

std::string telling_start(std::istream& stream, std::string_view known) {
  std::string start(known);
  start.resize(std::max(known.size(), kTellingBytes));
  stream.read(start.data() + known.size(), std::ssize(start) - std::ssize(known));
  start.resize(known.size() + stream.gcount());
  return start;
}

MessageWriter split_or_explain(Splitter& splitter, std::string_view start) {
  try {
    require(!start.empty(), "it is empty");
    return splitter.split(Message::kModel, kUntilTheEnd, 0);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kFile) throw;
    refuse_other_formats(start);
    if (error.code() != ErrorCode::kInvalidModel) throw;
    fail(error.code(), "{}; download or copy it again", error.what());
  }
}

}  // namespace

Model read_model(std::istream& stream, std::string_view start, const Logger& logger, const ImportOptions& options) {
  const std::string longer_start = telling_start(stream, start);
  Splitter splitter(stream, longer_start);
  const auto skeleton = std::make_shared<StringSink>();
  try {
    split_or_explain(splitter, longer_start).write_to(*skeleton);
    if (stream.bad()) fail(ErrorCode::kFile, "reading failed");
  } catch (...) {
    rethrow_as_unreadable("the stream");
  }
  ByteSource source({skeleton->text, skeleton}, [&](std::string_view location, uint64_t offset, uint64_t size) {
    return splitter.find(location, offset, size);
  });
  return read_model(source, logger, options);
}

}  // namespace ferrule::onnx
