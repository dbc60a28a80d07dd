// Single elements as text, and changes of type that lose nothing but precision.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "ferrule/tensor.h"

namespace ferrule {

/// A number in a form that holds it exactly, which a double cannot do for large integers.
using Number = std::variant<int64_t, uint64_t, double>;

/// Reads what C and Python write, and also "true" and "false". Absent unless all of `text` is a number.
std::optional<Number> parse_number(std::string_view text);

/// Sets an element of a contiguous tensor. Throws if its type has no such value. Floats are rounded.
void store_number(Tensor& tensor, int64_t index, const Number& number);

/// An element of a contiguous tensor of real numbers or bools. A float becomes the double that is written with the
/// fewest digits and still reads back as that float.
Number load_number(const Tensor& tensor, int64_t index);

/// An element of a contiguous tensor of any type but the complex ones.
std::string element_text(const Tensor& tensor, int64_t index);

/// A contiguous tensor in which the two parts of complex numbers make up a last axis. Other types stay as they are.
Tensor real_parts(const Tensor& tensor);

/// The tensor in another numeric type. Throws if that type lacks one of the values. Floats are rounded.
Tensor with_type(const Tensor& tensor, DataType type);

}  // namespace ferrule
