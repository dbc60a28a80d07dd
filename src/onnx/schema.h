// The numbers that the ONNX file format gives to its fields and versions.
#pragma once

#include <cstdint>
#include <string_view>

namespace ferrule::onnx {

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";

/// The versions whose operators a Graph holds.
inline constexpr int64_t kNewestOpset = 29;
inline constexpr int64_t kNewestMlOpset = 5;

/// From this opset on, HammingWindow has other coefficients by default. A Graph keeps to the earlier ones.
inline constexpr int64_t kOpsetOfRoundedHamming = 29;

/// From this version of the format on, an initializer that is also listed as an input is only a default.
inline constexpr int64_t kIrWithOverridableInitializers = 4;

// clang-format off
struct ModelField { enum : uint8_t {
  kIrVersion = 1, kProducerName, kProducerVersion, kDomain, kModelVersion, kDocString, kGraph, kOpsetImport,
  kMetadataProps = 14, kFunctions = 25 }; };
struct OpsetField { enum : uint8_t { kDomain = 1, kVersion }; };
struct EntryField { enum : uint8_t { kKey = 1, kValue }; };
struct GraphField { enum : uint8_t {
  kNode = 1, kName, kInitializer = 5, kDocString = 10, kInput, kOutput, kSparseInitializer = 15 }; };
struct NodeField { enum : uint8_t { kInput = 1, kOutput, kName, kOpType, kAttribute, kDomain = 7, kOverload }; };
struct FunctionField { enum : uint8_t {
  kName = 1, kInput = 4, kOutput, kNode = 7, kOpsetImport = 9, kDomain, kAttributeDefault, kOverload = 13 }; };
struct AttributeField { enum : uint8_t {
  kName = 1, kFloat, kInt, kString, kTensor, kGraph, kFloats, kInts, kStrings,
  kTypeProto = 14, kType = 20, kReference, kSparseTensor }; };
struct TensorField { enum : uint8_t {
  kDims = 1, kDataType, kSegment, kFloatData, kInt32Data, kStringData, kInt64Data, kName, kRawData, kDoubleData,
  kUInt64Data, kExternalData = 13, kDataLocation }; };
struct SparseTensorField { enum : uint8_t { kValues = 1, kIndices, kDims }; };
struct ValueInfoField { enum : uint8_t { kName = 1, kType }; };
struct TypeField { enum : uint8_t { kTensor = 1, kSequence = 4, kMap, kOptional = 9 }; };
struct TensorTypeField { enum : uint8_t { kElementType = 1, kShape }; };
struct MapTypeField { enum : uint8_t { kKeyType = 1, kValueType }; };
/// Of the types of sequences and optionals.
struct ContainerTypeField { enum : uint8_t { kElementType = 1 }; };
struct ShapeField { enum : uint8_t { kDim = 1 }; };
struct DimField { enum : uint8_t { kValue = 1, kParam, kDenotation }; };
/// Of sequences and optionals themselves.
struct ContainerField { enum : uint8_t { kTensor = 3, kSequence = 5, kMap, kOptional }; };
struct MapField { enum : uint8_t { kKeyType = 2, kKeys, kStringKeys, kValues }; };

enum class AttributeType : uint8_t {
  kUndefined, kFloat, kInt, kString, kTensor, kGraph, kFloats, kInts, kStrings, kSparseTensor = 11, kTypeProto = 13 };
// clang-format on

/// The value of a tensor's data location that sends the reader to another file.
inline constexpr int64_t kExternalLocation = 1;

}  // namespace ferrule::onnx
