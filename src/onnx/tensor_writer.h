#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "onnx/message_writer.h"

namespace ferrule::onnx {

/// The weights that go into a file beside the model.
class ExternalData {
 public:
  /// `location` is the name of that file.
  explicit ExternalData(std::string location) : location_(std::move(location)) {}

  /// Reserves room for the elements, and adds the fields that point there to their TensorProto.
  void add(const ConstantPtr& constant, MessageWriter& tensor);
  int64_t size() const { return size_; }
  /// Each weight after its offset, in order.
  const std::vector<std::pair<int64_t, ConstantPtr>>& weights() const { return weights_; }
  /// Offsets count from what `file` holds already.
  void write_to(ByteSink& file) const;

 private:
  std::string location_;
  std::vector<std::pair<int64_t, ConstantPtr>> weights_;
  int64_t size_ = 0;
};

/// A TensorProto. Large elements go to `external`, if there is one.
MessageWriter encode_tensor(const ConstantPtr& constant, std::string_view name, ExternalData* external = nullptr);

/// Adds the fields by which a TensorProto finds its elements elsewhere.
void refer_to_external_data(MessageWriter& tensor, std::string_view location, uint64_t offset, uint64_t length);

/// A key and its value.
MessageWriter encode_entry(std::string_view key, std::string_view value);

}  // namespace ferrule::onnx
