#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ferrule/data_type.h"

namespace ferrule {

enum class ValueKind : uint8_t { kUnknown, kTensor, kSequence, kMap, kSequenceOfMaps };

/// One axis of a declared shape: a fixed size, or a dynamic one that may have a name.
struct Dimension {
  static constexpr int64_t kDynamic = -1;

  int64_t size = kDynamic;
  std::string name{};
  std::string denotation{};  ///< What the axis means, such as "DATA_BATCH".
};

/// An input or output as the model declares it.
struct FERRULE_API ValueSpec {
  std::string name{};
  ValueKind kind = ValueKind::kTensor;
  bool is_optional = false;
  DataType type = DataType::kUndefined;           ///< Of the tensor, a sequence's tensors, or a map's values.
  DataType key_type = DataType::kUndefined;       ///< Of a map's keys.
  std::optional<std::vector<Dimension>> shape{};  ///< Absent if not even the rank is declared.

  /// As in "tensor(float)", "seq(map(int64,tensor(float)))" or "optional(tensor(bool))".
  std::string type_name() const;
};

/// As in "input_ids: tensor(int64) [batch,sequence]".
FERRULE_API std::string to_string(const ValueSpec& spec);

struct ModelMetadata {
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  int64_t version = 0;
  int64_t ir_version = 0;
  std::map<std::string, int64_t> opsets;  ///< By domain. The default domain is "".
  std::map<std::string, std::string> custom;
};

}  // namespace ferrule
