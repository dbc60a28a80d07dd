#include "engine_file/engine_reader.h"

#include <algorithm>

#include "core/hash.h"
#include "io/little_endian.h"
#include "onnx/wire.h"

namespace ferrule {
namespace {

using engine_file::Description;
using engine_file::Header;
using engine_file::kChecksumBytes;
using engine_file::kChunkBytes;
using engine_file::Section;
using onnx::require;

void verify(const onnx::ByteSource& source, const Header& header, const Options& options) {
  const std::string_view file = source.bytes();
  const std::string_view covered = file.substr(0, options.check_weights ? header.checksums.offset : header.model.end());
  const Threads threads(options.threads);
  const Buffer buffers(source.is_file() ? kChunkBytes * threads.width() : 0);
  threads.for_each(
      static_cast<int64_t>((covered.size() + kChunkBytes - 1) / kChunkBytes), [&](int64_t index, int worker) {
        const uint64_t offset = index * kChunkBytes;
        std::string_view chunk = file.substr(offset, std::min(kChunkBytes, header.checksums.offset - offset));
        // Only the cache is sure to be used in place. Touching the rest of the mapping would leave it resident.
        if (source.is_file() && (offset < header.cache.offset || !options.map_engine_files)) {
          std::byte* const buffer = buffers.data() + worker * kChunkBytes;
          source.extent_of(chunk).reader(0, {buffer, chunk.size()});
          chunk = {reinterpret_cast<const char*>(buffer), chunk.size()};
        }
        const uint64_t expected =
            LittleEndianReader(header.checksums.in(file), index * kChecksumBytes).number(kChecksumBytes);
        require(hash_of(chunk) == expected, "it is damaged: bytes {} to {} do not match their checksum", offset,
                offset + chunk.size());
      });
}

cpu::PackedTable open_cache(const onnx::Extent& extent, uint64_t size, std::span<const Description::CacheEntry> entries,
                            const Threads& threads) {
  const Tensor bytes =
      Constant::stored(DataType::kInt64, {static_cast<int64_t>(size / sizeof(int64_t))}, extent.reader, extent.lent)
          ->load(threads);
  cpu::PackedTable table{.entries = {}, .owner = std::make_shared<Tensor>(bytes)};
  for (const auto& [key, place] : entries) {
    table.entries.emplace(key, place.in({static_cast<const char*>(bytes.data()), bytes.byte_size()}));
  }
  return table;
}

ModelFile read_engine_file(onnx::ByteSource& source, const Options& options, const onnx::WeightFilter& filter) {
  const std::string_view file = source.bytes();
  const Header header = Header::parse(file);
  require(file.size() == header.file_size(),
          "it {}: it has {} bytes, but its header says {}; download or copy it again",
          file.size() < header.file_size() ? "is cut short" : "is damaged", file.size(), header.file_size());
  verify(source, header, options);
  if (source.is_file() && options.map_engine_files) source.lend();

  Description description = Description::parse(header.description.in(file));
  const auto is_within = [](const Section& part, const Section& whole) {
    return part.offset <= whole.size && part.size <= whole.size - part.offset;
  };
  for (const Description::CacheEntry& entry : description.cache_entries) {
    require(is_within(entry.place, header.cache) && entry.place.offset % kBufferAlignment == 0,
            "an entry lies outside its cache");
  }
  const auto find_weight = [&](std::string_view location, uint64_t offset,
                               uint64_t size) -> std::optional<onnx::Extent> {
    require(location == engine_file::kWeightsLocation && is_within({offset, size}, header.weights),
            "a weight lies outside the file");
    return source.extent_of(header.weights.in(file).substr(offset, size));
  };
  const auto graph_bytes = std::make_shared<std::string>(header.model.in(file));
  onnx::ByteSource model_source({*graph_bytes, graph_bytes}, find_weight);
  ModelFile result{onnx::import_model(onnx::parse_model(model_source.bytes()), model_source,
                                      {.filter = filter, .limits = options.limits}),
                   header.model.in(file)};

  ModelMetadata& metadata = result.model.metadata;
  metadata.producer_name = description.origin.producer_name;
  metadata.producer_version = description.origin.producer_version;
  metadata.graph_name = description.origin.graph_name;
  metadata.ir_version = description.origin.ir_version;
  metadata.opsets = description.origin.opsets;
  result.model.precisions = description.precisions;
  result.cache = {description.cache_tag,
                  [extent = source.extent_of(header.cache.in(file)), size = header.cache.size,
                   entries = std::move(description.cache_entries),
                   threads = Threads(options.threads)] { return open_cache(extent, size, entries, threads); }};
  result.description = std::move(description);
  return result;
}

}  // namespace

Options ModelFile::completed(Options options) const {
  if (!description) return options;
  if (options.optimization == Options().optimization) options.optimization = description->optimization;
  if (options.precision == Options().precision) options.precision = description->precision;
  if (!options.workspace_limit) options.workspace_limit = description->workspace_limit;
  return options;
}

void rethrow_as_bad_engine_file(std::string_view description) {
  rethrow_with_context(format_text("cannot load the engine file {}", description));
}

onnx::ImportOptions import_options_of(const Options& options, const onnx::WeightFilter& filter) {
  return {filter, options.operators, options.limits, &options.initializers, &options.external_files};
}

ModelFile read_model_file(onnx::ByteSource& source, const Options& options, const onnx::WeightFilter& filter) {
  if (!is_engine_file(source.bytes()))
    return {onnx::read_model(source, options.logger, import_options_of(options, filter)), source.bytes()};
  try {
    check(options.initializers.empty() && options.external_files.empty(),
          "its weights are packed, and cannot be replaced; load the ONNX model instead");
    return read_engine_file(source, options, filter);
  } catch (...) {
    rethrow_as_bad_engine_file(source.is_file() ? source.description() : "in memory");
  }
}

}  // namespace ferrule
