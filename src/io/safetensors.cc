#include "io/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/integer_math.h"
#include "io/encoding.h"
#include "io/json.h"
#include "io/little_endian.h"
#include "io/mistaken_files.h"

namespace ferrule {
namespace {

constexpr size_t kLengthBytes = 8;
constexpr const char* kMetadataKey = "__metadata__";

using NamedType = std::pair<std::string_view, DataType>;
constexpr auto kTypes = std::to_array<NamedType>({
    {"BOOL", DataType::kBool},
    {"U8", DataType::kUInt8},
    {"I8", DataType::kInt8},
    {"U16", DataType::kUInt16},
    {"I16", DataType::kInt16},
    {"U32", DataType::kUInt32},
    {"I32", DataType::kInt32},
    {"U64", DataType::kUInt64},
    {"I64", DataType::kInt64},
    {"F16", DataType::kFloat16},
    {"BF16", DataType::kBFloat16},
    {"F32", DataType::kFloat32},
    {"F64", DataType::kFloat64},
    {"C64", DataType::kComplex64},
    {"F8_E4M3", DataType::kFloat8E4M3FN},
    {"F8_E5M2", DataType::kFloat8E5M2},
    {"F8_E4M3FNUZ", DataType::kFloat8E4M3FNUZ},
    {"F8_E5M2FNUZ", DataType::kFloat8E5M2FNUZ},
    {"F8_E8M0", DataType::kFloat8E8M0},
});

Shape counts_in(const Json& entry, const char* key) {
  const auto is_count = [](const Json& item) { return item.is_number_integer() && item.get<int64_t>() >= 0; };
  check(entry.contains(key) && entry[key].is_array() && std::ranges::all_of(entry[key], is_count),
        "its '{}' must be a list of whole numbers", key);
  return std::span<const int64_t>(entry[key].get<std::vector<int64_t>>());
}

Tensor read_entry(const Json& entry, std::string_view data) {
  check(entry.contains("dtype") && entry["dtype"].is_string(), "it has no 'dtype'");
  const auto name = entry["dtype"].get<std::string>();
  const auto* const known = std::ranges::find(kTypes, name, &NamedType::first);
  if (known == kTypes.end()) fail(ErrorCode::kUnsupported, "the type {} is not supported", name);
  const Shape shape = counts_in(entry, "shape");
  const Shape offsets = counts_in(entry, "data_offsets");
  const int64_t size = checked_multiply(element_count(shape), static_cast<int64_t>(element_size(known->second)));
  check(offsets.size() == 2 && offsets[1] - offsets[0] == size, "the offsets {} do not fit the shape {}", offsets,
        shape);
  const std::string_view bytes = LittleEndianReader(data, offsets[0]).take(size);
  Tensor tensor = Tensor::empty(known->second, shape);
  bytes.copy(static_cast<char*>(tensor.mutable_data()), bytes.size());
  check(known->second != DataType::kBool || bytes.find_first_not_of({"\0\1", 2}) == std::string_view::npos,
        "it has a truth value other than 0 and 1");
  return tensor;
}

}  // namespace

Safetensors parse_safetensors(std::string_view bytes) {
  refuse_lfs_pointer(bytes);
  check(bytes.size() > kLengthBytes && bytes[kLengthBytes] == '{', "it is not a safetensors file");
  LittleEndianReader reader(bytes);
  const Json header = parse_json(reader.take(reader.number(kLengthBytes)));
  Safetensors contents;
  size_t total = 0;
  for (const auto& [name, entry] : header.items()) {
    try {
      if (name != kMetadataKey) {
        total += contents.tensors.emplace_back(name, read_entry(entry, reader.rest())).second.byte_size();
        check(total <= reader.rest().size(), "it overlaps another tensor");
        continue;
      }
      for (const auto& [key, value] : entry.items())
        contents.metadata[key] = value.is_string() ? value.get<std::string>() : "";
    } catch (...) {
      rethrow_with_context(format_text("tensor '{}'", name));
    }
  }
  return contents;
}

void write_safetensors(const Safetensors& contents, ByteSink& sink) {
  // The widest elements come first, so that all are aligned without the gaps that the format forbids.
  NamedTensors tensors = contents.tensors;
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const auto& named) { return element_size(named.second.type()); });
  Json header = Json::object();
  if (!contents.metadata.empty()) header[kMetadataKey] = contents.metadata;
  size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const auto* const known = std::ranges::find(kTypes, tensor.type(), &NamedType::second);
    check(known != kTypes.end(), "tensor '{}' holds {}, which safetensors cannot", name, tensor.type());
    check(name != kMetadataKey && !header.contains(name), "the name '{}' is taken", name);
    check(is_utf8(name), "the name '{}' is not UTF-8, so safetensors cannot hold it", name);
    header[name] = {{"dtype", known->first},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {offset, offset + tensor.byte_size()}}};
    offset += tensor.byte_size();
  }
  std::string text = format_json(header);
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  sink.write(little_endian(text.size(), kLengthBytes) + text);
  for (const auto& [name, tensor] : tensors) {
    const Tensor elements = tensor.to(Device()).contiguous();
    sink.write({static_cast<const char*>(elements.data()), elements.byte_size()});
  }
}

}  // namespace ferrule
