#include "io/idx.h"

#include <algorithm>
#include <map>

#include "io/little_endian.h"

namespace ferrule {

Tensor parse_idx(std::string_view bytes) {
  static const auto& kTypes =
      *new std::map<char, DataType>{{0x08, DataType::kUInt8}, {0x09, DataType::kInt8},    {0x0B, DataType::kInt16},
                                    {0x0C, DataType::kInt32}, {0x0D, DataType::kFloat32}, {0x0E, DataType::kFloat64}};
  check(bytes.size() >= 4 && bytes[0] == 0 && bytes[1] == 0 && kTypes.contains(bytes[2]), "it is not an IDX file");
  const DataType type = kTypes.at(bytes[2]);
  const auto width = static_cast<int64_t>(element_size(type));
  LittleEndianReader reader(bytes, 4);
  Shape shape(static_cast<uint8_t>(bytes[3]));
  for (int64_t& size : shape) size = static_cast<int64_t>(number_in(reader.take(4), std::endian::big));
  const int64_t needed = checked_multiply(element_count(shape), width);
  check(needed == std::ssize(reader.rest()), "its shape {} needs {} bytes, but it has {}; it may be cut short", shape,
        needed, reader.rest().size());
  Tensor tensor = Tensor::empty(type, shape);
  char* const elements = static_cast<char*>(tensor.mutable_data());
  reader.rest().copy(elements, needed);
  for (int64_t i = 0; width > 1 && i < needed; i += width) std::reverse(elements + i, elements + i + width);
  return tensor;
}

}  // namespace ferrule
