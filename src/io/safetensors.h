// The safetensors format: the length of a JSON header, that header, and the elements of each tensor.
#pragma once

#include <map>

#include "core/os/files.h"
#include "io/npy.h"

namespace ferrule {

struct Safetensors {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata{};
};

Safetensors parse_safetensors(std::string_view bytes);
/// The tensors may be on any device.
void write_safetensors(const Safetensors& contents, ByteSink& sink);

}  // namespace ferrule
