#include "engine_file/engine_format.h"

#include "core/integer_math.h"
#include "io/little_endian.h"
#include "onnx/message_writer.h"
#include "onnx/schema.h"
#include "onnx/wire.h"

namespace ferrule::engine_file {
namespace {

using onnx::Fields;
using onnx::MessageWriter;
using onnx::require;

// clang-format off
struct DescriptionField { enum : uint8_t {
  kOptimization = 1, kPrecision, kWorkspaceLimit, kProducerName, kProducerVersion, kGraphName, kIrVersion, kOpset,
  kCacheTag, kCacheEntry, kMatmulPrecision, kNodePrecision }; };
struct NodePrecisionField { enum : uint8_t { kNode = 1, kPrecision }; };
struct CacheEntryField { enum : uint8_t { kConstant = 1, kForm, kOffset, kSize }; };
// clang-format on

constexpr uint64_t kPageBytes = 4096;
constexpr std::array kSections{&Header::description, &Header::model, &Header::weights, &Header::cache,
                               &Header::checksums};

template <class Enum>
Enum read_enum(const Fields& field, Enum last) {
  require(field.integer() >= 0 && field.integer() <= static_cast<int64_t>(last), "it has an unknown setting");
  return static_cast<Enum>(field.integer());
}

Description::CacheEntry read_cache_entry(std::string_view message) {
  Description::CacheEntry entry;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case CacheEntryField::kConstant: entry.key.first = field.integer(); break;
      case CacheEntryField::kForm: entry.key.second = field.bytes(); break;
      case CacheEntryField::kOffset: entry.place.offset = field.integer(); break;
      case CacheEntryField::kSize: entry.place.size = field.integer(); break;
      default: break;
    }
  }
  return entry;
}

std::pair<std::string, MatmulPrecision> read_node_precision(std::string_view message) {
  std::pair<std::string, MatmulPrecision> entry;
  for (Fields field(message); field.next();) {
    if (field.number() == NodePrecisionField::kNode) entry.first = field.bytes();
    if (field.number() == NodePrecisionField::kPrecision) entry.second = read_enum(field, MatmulPrecision::kMedium);
  }
  return entry;
}

void read_opset(std::string_view message, ModelMetadata& metadata) {
  std::string domain;
  int64_t version = 0;
  for (Fields field(message); field.next();) {
    if (field.number() == onnx::OpsetField::kDomain) domain = field.bytes();
    if (field.number() == onnx::OpsetField::kVersion) version = field.integer();
  }
  metadata.opsets[domain] = version;
}

}  // namespace

Header Header::parse(std::string_view bytes) {
  require(bytes.size() >= kBytes, "it is cut short, at {} bytes; download or copy it again", bytes.size());
  LittleEndianReader reader(bytes, kMagic.size());
  Header header;
  header.version = reader.number(8);
  if (header.version < 1 || header.version > kNewestVersion) {
    fail(ErrorCode::kUnsupported,
         "it has format version {}, but this release reads up to version {}; it is damaged, or needs a newer Ferrule",
         header.version, kNewestVersion);
  }
  const uint64_t file_size = reader.number(8);
  uint64_t end = kBytes;
  for (const auto member : kSections) {
    Section& section = header.*member = {reader.number(8), reader.number(8)};
    require(section.offset >= end && section.offset <= file_size && section.size <= file_size - section.offset,
            "its header is damaged");
    end = section.end();
  }
  require(end == file_size && header.checksums.size == header.chunks() * kChecksumBytes &&
              header.cache.offset % kBufferAlignment == 0 && header.cache.size % kBufferAlignment == 0,
          "its header is damaged");
  return header;
}

Header Header::for_sizes(uint64_t description, uint64_t model, uint64_t weights, uint64_t cache) {
  const auto aligned_after = [](const Section& section, uint64_t size) {
    return static_cast<uint64_t>(
        round_up(static_cast<int64_t>(section.end()), size < kPageBytes ? kBufferAlignment : kPageBytes));
  };
  Header header;
  header.description = {kBytes, description};
  header.model = {header.description.end(), model};
  header.weights = {aligned_after(header.model, weights), weights};
  header.cache = {aligned_after(header.weights, cache), cache};
  header.checksums.offset = header.cache.end();
  header.checksums.size = header.chunks() * kChecksumBytes;
  return header;
}

std::string Header::encode() const {
  std::string bytes = std::string(kMagic) + little_endian(version, 8) + little_endian(file_size(), 8);
  for (const auto member : kSections)
    bytes += little_endian((this->*member).offset, 8) + little_endian((this->*member).size, 8);
  return bytes;
}

Description Description::parse(std::string_view bytes) {
  Description result;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case DescriptionField::kOptimization: result.optimization = read_enum(field, Optimization::kAll); break;
      case DescriptionField::kPrecision: result.precision = read_enum(field, Precision::kMixed); break;
      case DescriptionField::kWorkspaceLimit: result.workspace_limit = field.integer(); break;
      case DescriptionField::kProducerName: result.origin.producer_name = field.bytes(); break;
      case DescriptionField::kProducerVersion: result.origin.producer_version = field.bytes(); break;
      case DescriptionField::kGraphName: result.origin.graph_name = field.bytes(); break;
      case DescriptionField::kIrVersion: result.origin.ir_version = field.integer(); break;
      case DescriptionField::kOpset: read_opset(field.bytes(), result.origin); break;
      case DescriptionField::kCacheTag: result.cache_tag = field.bytes(); break;
      case DescriptionField::kCacheEntry: result.cache_entries.push_back(read_cache_entry(field.bytes())); break;
      case DescriptionField::kMatmulPrecision:
        result.precisions.usual = read_enum(field, MatmulPrecision::kMedium);
        break;
      case DescriptionField::kNodePrecision:
        result.precisions.by_node.insert(read_node_precision(field.bytes()));
        break;
      default: break;
    }
  }
  return result;
}

std::string Description::encode() const {
  MessageWriter message;
  message.integer(DescriptionField::kOptimization, static_cast<int64_t>(optimization))
      .integer(DescriptionField::kPrecision, static_cast<int64_t>(precision))
      .bytes(DescriptionField::kProducerName, origin.producer_name)
      .bytes(DescriptionField::kProducerVersion, origin.producer_version)
      .bytes(DescriptionField::kGraphName, origin.graph_name)
      .integer(DescriptionField::kIrVersion, origin.ir_version)
      .bytes(DescriptionField::kCacheTag, cache_tag);
  if (version() > 1) message.integer(DescriptionField::kMatmulPrecision, static_cast<int64_t>(precisions.usual));
  for (const auto& [node, level] : precisions.by_node) {
    message.message(DescriptionField::kNodePrecision,
                    onnx::MessageWriter()
                        .bytes(NodePrecisionField::kNode, node)
                        .integer(NodePrecisionField::kPrecision, static_cast<int64_t>(level)));
  }
  if (workspace_limit) message.integer(DescriptionField::kWorkspaceLimit, static_cast<int64_t>(*workspace_limit));
  for (const auto& [domain, version] : origin.opsets) {
    message.message(
        DescriptionField::kOpset,
        MessageWriter().bytes(onnx::OpsetField::kDomain, domain).integer(onnx::OpsetField::kVersion, version));
  }
  for (const auto& [key, place] : cache_entries) {
    message.message(DescriptionField::kCacheEntry,
                    MessageWriter()
                        .integer(CacheEntryField::kConstant, static_cast<int64_t>(key.first))
                        .bytes(CacheEntryField::kForm, key.second)
                        .integer(CacheEntryField::kOffset, static_cast<int64_t>(place.offset))
                        .integer(CacheEntryField::kSize, static_cast<int64_t>(place.size)));
  }
  StringSink sink;
  message.write_to(sink);
  return std::move(sink.text);
}

}  // namespace ferrule::engine_file
