// Values as JSON: a tensor is nested arrays, a sequence an array, a map an object, and none is null.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "ferrule/model_info.h"
#include "ferrule/value.h"
#include "io/encoding.h"

namespace ferrule {

using Json = nlohmann::ordered_json;

/// Also takes comments, a bare NaN or Infinity, which becomes a string, and the encodings that `decode_text` does.
Json parse_json(std::string_view bytes, const TextOptions& options = {});
/// One line of text. Bytes that are not UTF-8 are replaced.
std::string format_json(const Json& json);

/// JSON has no element types, so `declared` gives them. Numbers may be strings, as "NaN" and "Infinity" must be.
Value value_from_json(const Json& json, const ValueSpec& declared);
/// A complex number becomes an array of its two parts.
Json value_to_json(const Value& value);

}  // namespace ferrule
