// What the targets for ONNX models and for engine files share.
#pragma once

#include <random>
#include <string>
#include <string_view>

namespace ferrule::fuzz {

/// Loads a model under tight limits, and runs it. Its size chooses among the options.
void load_and_run(std::string_view bytes);

/// A protocol buffer message with one field changed, at any depth, and the lengths around it right. Changing bytes at
/// random would seldom get past the parser.
std::string mutated(std::string_view message, std::minstd_rand& random);

}  // namespace ferrule::fuzz

/// libFuzzer calls the first in place of the second, which is its own.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed);
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);
