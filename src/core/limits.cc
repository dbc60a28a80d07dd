#include "core/limits.h"

#include <algorithm>

#include "core/check.h"
#include "ferrule/shape.h"

namespace ferrule {

void require_within(const Limits& limits, DataType type, std::span<const int64_t> shape) {
  if (shape.size() > limits.rank) {
    fail(ErrorCode::kUnsupported, "a tensor has {} axes, but the limit 'rank' is {}", shape.size(), limits.rank);
  }
  // An empty tensor takes no memory, but kernels still count along its other axes.
  auto bytes = static_cast<double>(std::max<size_t>(element_size(type), 1));
  for (const int64_t size : shape) bytes *= static_cast<double>(std::max<int64_t>(size, 1));
  if (bytes > static_cast<double>(limits.tensor_bytes)) {
    fail(ErrorCode::kOutOfMemory, "{}{} counts as {:.0f} bytes, but the limit 'tensor_bytes' is {}", type, Shape(shape),
         bytes, limits.tensor_bytes);
  }
}

void require_within(const Limits& limits, size_t bytes, std::string_view what) {
  if (bytes <= limits.tensor_bytes) return;
  fail(ErrorCode::kOutOfMemory, "{} needs {} bytes, but the limit 'tensor_bytes' is {}", what, bytes,
       limits.tensor_bytes);
}

size_t& limit_named(Limits& limits, std::string_view name) {
  struct Field {
    std::string_view name;
    size_t Limits::* member;
  };
  static constexpr Field kFields[] = {{"nesting", &Limits::nesting},
                                      {"inlined_nodes", &Limits::inlined_nodes},
                                      {"rank", &Limits::rank},
                                      {"tensor_bytes", &Limits::tensor_bytes},
                                      {"folded_bytes", &Limits::folded_bytes}};
  const auto* const found = std::ranges::find(kFields, name, &Field::name);
  check(found != std::end(kFields), "there is no limit '{}'; there are {}", name,
        join(kFields, ", ", [](const Field& field) { return field.name; }));
  return limits.*found->member;
}

}  // namespace ferrule
