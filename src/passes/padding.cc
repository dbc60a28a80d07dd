// Moves a Pad with zeros into the convolution that follows. Pooling is left alone: its own padding is not zeros.
#include <algorithm>

#include "core/convert.h"
#include "passes/patterns.h"
#include "passes/rewrites.h"

namespace ferrule {

Edge* absorb_padding(const GraphBuilder& build, const Node& node) {
  const Node* const pad = node.is("Conv") ? made_by(node.input(0), "Pad") : nullptr;
  if (!pad || pad->attributes.as<PadAttributes>().mode != PadAttributes::Mode::kConstant || pad->input(3))
    return nullptr;
  const Edge* const filler = pad->input(2);
  if (filler && !(filler->value() && filler->value()->size() == 1 && to_double(*filler->value()) == 0)) return nullptr;
  const auto window = node.attributes.as<WindowAttributes>();
  const std::optional<Shape> added = constant_ints(pad->input(1));
  if (!added || added->size() < 6 || added->size() % 2 != 0 || window.pads_to_same()) {
    return nullptr;
  }

  const size_t rank = added->size() / 2;
  Shape pads = window.auto_pad == WindowAttributes::AutoPad::kValid ? Shape() : Shape(window.pads);
  if (pads.empty()) pads.resize(2 * (rank - 2));
  if (pads.size() != 2 * (rank - 2)) return nullptr;
  for (size_t i = 0; i < added->size(); ++i) {
    const size_t axis = i % rank;
    const int64_t amount = (*added)[i];
    if (amount < 0 || amount > INT16_MAX || (axis < 2 && amount != 0)) return nullptr;
    if (axis >= 2) pads[i / rank * (rank - 2) + axis - 2] += amount;
  }
  Attributes attributes = node.attributes;
  attributes.erase("auto_pad");
  attributes.set({"pads", pads});
  std::vector<Edge*> inputs = node.inputs();
  inputs[0] = pad->input(0);
  return build.op("Conv", std::move(inputs), std::move(attributes));
}

}  // namespace ferrule
