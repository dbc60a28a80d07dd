#pragma once

#include <string_view>

#include "ferrule/limits.h"
#include "onnx/byte_source.h"
#include "onnx/messages.h"

namespace ferrule::onnx {

struct NamedConstant {
  std::string_view name;
  ConstantPtr constant;
};

/// A TensorProto that is part of `source`. Large data is left where it lies, and is not looked for if it is replaced.
NamedConstant read_tensor(Encoded message, ByteSource& source, const TensorsByName* replacements = nullptr);
/// A SparseTensorProto, as the dense tensor that it stands for.
NamedConstant read_sparse_tensor(Encoded message, ByteSource& source, const Limits& limits);

/// The bytes that `count` elements take in a file, where types narrower than a byte are packed.
int64_t packed_size(DataType type, int64_t count);

}  // namespace ferrule::onnx
