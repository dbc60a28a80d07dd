#include "ferrule/model_info.h"

#include "core/format.h"

namespace ferrule {

std::string ValueSpec::type_name() const {
  if (kind == ValueKind::kUnknown) return "unknown";
  std::string text = format_text("tensor({})", type);
  if (kind == ValueKind::kMap || kind == ValueKind::kSequenceOfMaps) text = format_text("map({},{})", key_type, text);
  if (kind == ValueKind::kSequence || kind == ValueKind::kSequenceOfMaps) text = format_text("seq({})", text);
  return is_optional ? format_text("optional({})", text) : text;
}

std::string to_string(const ValueSpec& spec) {
  std::string text = format_text("{}: {}", spec.name, spec.type_name());
  if (!spec.shape) return text;
  return format_text("{} [{}]", text, join(*spec.shape, ",", [](const Dimension& dimension) {
                       if (dimension.size != Dimension::kDynamic) return std::to_string(dimension.size);
                       return dimension.name.empty() ? std::string("?") : dimension.name;
                     }));
}

}  // namespace ferrule
