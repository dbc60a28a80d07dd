#pragma once

#include <string>

#include "graph/graph.h"

namespace ferrule {

/// Bytes that are equal only when two computations are the same.
class Signature {
 public:
  /// The default suits the few axes and scalars that exports repeat for each node that needs them.
  explicit Signature(size_t most_tensor_bytes = 64) : most_tensor_bytes_(most_tensor_bytes) {}

  void add(std::string_view bytes) {
    add_number(bytes.size());
    text_ += bytes;
  }
  template <class T>
  void add_number(T number) {
    text_.append(reinterpret_cast<const char*>(&number), sizeof(number));
  }
  template <class Range>
  void add_numbers(const Range& numbers) {
    add({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(*numbers.data())});
  }
  /// These return false for what is too large to compare, or random, or has a subgraph.
  bool add_tensor(const Tensor& tensor);
  bool add_operation(const Operation& operation);

  std::string text() && { return std::move(text_); }

 private:
  bool add_attribute(const Attribute& attribute);

  size_t most_tensor_bytes_;
  std::string text_;
};

}  // namespace ferrule
