#include "io/json.h"

#include <re2/re2.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/check.h"
#include "io/numbers.h"
#include "io/text.h"

namespace ferrule {
namespace {

// Reading values recurses once for each level.
constexpr int kDeepestNesting = 64;

// Python writes these words bare, although JSON has no such numbers.
std::string with_non_finite_numbers_quoted(const std::string& text) {
  static const RE2& string_or_word = *new RE2(R"("(?:[^"\\]|\\.)*"|(NaN|-?Infinity))");
  re2::StringPiece rest(text);
  std::string result;
  const char* copied = text.data();
  for (re2::StringPiece word; RE2::FindAndConsume(&rest, string_or_word, &word);) {
    if (word.empty()) continue;
    result.append(copied, word.data()).append(1, '"').append(word.data(), word.size()).append(1, '"');
    copied = rest.data();
  }
  return result.append(copied, text.data() + text.size());
}

std::string excerpt(const Json& json) {
  constexpr size_t kLongest = 40;
  const std::string text = format_json(json);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

Number number_from(const Json& json) {
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_boolean()) return int64_t{json.get<bool>()};
  if (json.is_string()) {
    if (const auto number = parse_number(trimmed(json.get_ref<const std::string&>()))) return *number;
  }
  fail(ErrorCode::kInvalidArgument, "expected a number, but found {}", excerpt(json));
}

void flatten(const Json& json, std::span<const int64_t> shape, std::vector<const Json*>& elements) {
  if (shape.empty()) return elements.push_back(&json);
  if (!json.is_array() || std::cmp_not_equal(json.size(), shape[0])) {
    fail(ErrorCode::kInvalidArgument, "expected an array of {} items like its first neighbour, but found {}", shape[0],
         excerpt(json));
  }
  for (const Json& item : json) flatten(item, shape.subspan(1), elements);
}

Tensor tensor_from(const Json& json, DataType type) {
  Shape shape;
  for (const Json* level = &json; level->is_array(); level = &level->front()) {
    shape.push_back(static_cast<int64_t>(level->size()));
    if (level->empty()) break;
  }
  std::vector<const Json*> elements;
  flatten(json, shape, elements);
  Tensor tensor = Tensor::empty(type == DataType::kUndefined ? DataType::kFloat32 : type, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const Json& element = *elements[i];
    if (type != DataType::kString) {
      store_number(tensor, i, number_from(element));
    } else if (element.is_string()) {
      tensor.set_string(i, element.get_ref<const std::string&>());
    } else {
      fail(ErrorCode::kInvalidArgument, "expected a string, but found {}", excerpt(element));
    }
  }
  return tensor;
}

Value map_from(const Json& json, const ValueSpec& declared) {
  if (!json.is_object()) fail(ErrorCode::kInvalidArgument, "expected an object, but found {}", excerpt(json));
  Json keys = Json::array();
  Json values = Json::array();
  for (const auto& [key, value] : json.items()) {
    keys.push_back(key);
    values.push_back(value);
  }
  return Value::map(tensor_from(keys, declared.key_type), tensor_from(values, declared.type));
}

Json element_to_json(const Tensor& tensor, int64_t index) {
  if (tensor.type() == DataType::kString) return element_text(tensor, index);
  if (tensor.type() == DataType::kBool) return tensor.values<bool>()[index];
  const Number number = load_number(tensor, index);
  if (const double* real = std::get_if<double>(&number); real && !std::isfinite(*real)) {
    if (std::isnan(*real)) return "NaN";
    return *real > 0 ? "Infinity" : "-Infinity";
  }
  return std::visit([](auto value) { return Json(value); }, number);
}

Json nested(const Tensor& tensor, int axis, int64_t& next) {
  if (axis == tensor.rank()) return element_to_json(tensor, next++);
  Json items = Json::array();
  for (int64_t i = 0; i < tensor.dim(axis); ++i) items.push_back(nested(tensor, axis + 1, next));
  return items;
}

}  // namespace

Json parse_json(std::string_view bytes, const TextOptions& options) {
  std::vector<std::set<std::string>> open_objects;
  const auto inspect = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    check(depth < kDeepestNesting, "the JSON is nested more than {} deep", kDeepestNesting);
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key) {
      const auto& key = parsed.get_ref<const std::string&>();
      check(open_objects.back().insert(key).second, "the key '{}' appears twice", key);
    }
    return true;
  };
  check(!bytes.empty(), "it is empty");
  try {
    return Json::parse(with_non_finite_numbers_quoted(decode_text(bytes, options)), inspect, /*allow_exceptions=*/true,
                       /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // It starts with the library's own code, in brackets.
    fail(ErrorCode::kInvalidArgument, "it is not valid JSON: {}", trimmed(message.substr(message.find(']') + 1)));
  }
}

std::string format_json(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Value value_from_json(const Json& json, const ValueSpec& declared) {
  if (json.is_null() && declared.is_optional) return {};
  if (declared.kind == ValueKind::kMap) return map_from(json, declared);
  if (declared.kind != ValueKind::kSequence && declared.kind != ValueKind::kSequenceOfMaps) {
    return tensor_from(json, declared.type);
  }
  if (!json.is_array()) fail(ErrorCode::kInvalidArgument, "expected an array, but found {}", excerpt(json));
  std::vector<Value> items;
  for (const Json& item : json) {
    items.push_back(declared.kind == ValueKind::kSequence ? tensor_from(item, declared.type)
                                                          : map_from(item, declared));
  }
  return Value::sequence(std::move(items));
}

Json value_to_json(const Value& value) {
  if (value.is_none()) return nullptr;
  if (int64_t next = 0; value.is_tensor()) return nested(real_parts(value.tensor()), 0, next);
  if (value.is_map()) {
    Json entries = Json::object();
    for (int64_t i = 0; i < value.map_keys().size(); ++i) {
      entries[element_text(value.map_keys(), i)] = element_to_json(value.map_values(), i);
    }
    return entries;
  }
  Json items = Json::array();
  for (const Value& item : value.items()) items.push_back(value_to_json(item));
  return items;
}

}  // namespace ferrule
