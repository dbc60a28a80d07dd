// Moves a Pad with zeros into the convolution that follows. Pooling is left alone: its own padding is not zeros.
#include <algorithm>

#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {

namespace {

Outcome absorb_padding(const GraphBuilder& build, const Match& match) {
  const Node& node = match.root;
  const Node* const pad = &match.producer("padded");
  const Edge* const filler = pad->input(2);
  if (pad->attributes.as<PadAttributes>().mode != PadAttributes::Mode::kConstant ||
      (filler && !is_constant_equal_to(filler, 0)))
    return "the padding is not known to be zeros";
  const auto window = node.attributes.as<WindowAttributes>();
  if (window.pads_to_same()) return "its own padding depends on the size of its input";
  const std::optional<Shape> added = constant_ints(pad->input(1));
  if (!added || pad->input(3)) return "the amounts are not a constant for all axes";
  if (added->size() < 6 || added->size() % 2 != 0) return nullptr;

  const size_t rank = added->size() / 2;
  Shape pads = window.auto_pad == WindowAttributes::AutoPad::kValid ? Shape() : Shape(window.pads);
  if (pads.empty()) pads.resize(2 * (rank - 2));
  if (pads.size() != 2 * (rank - 2)) return nullptr;
  for (size_t i = 0; i < added->size(); ++i) {
    const size_t axis = i % rank;
    const int64_t amount = (*added)[i];
    if (amount < 0 || amount > INT16_MAX || (axis < 2 && amount != 0))
      return "the Pad crops, is very wide, or adds items or channels";
    if (axis >= 2) pads[i / rank * (rank - 2) + axis - 2] += amount;
  }
  Attributes attributes = node.attributes;
  attributes.erase("auto_pad");
  attributes.set({"pads", pads});
  std::vector<Edge*> inputs = node.inputs();
  inputs[0] = pad->input(0);
  return build.op("Conv", std::move(inputs), std::move(attributes));
}

}  // namespace

void add_padding_rules(Rules& rules) {
  using namespace pattern;
  rules.push_back({"one with the Pad before it", op("Conv", {op("Pad").as("padded")}), absorb_padding});
}

}  // namespace ferrule
