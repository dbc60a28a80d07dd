#pragma once

#include <algorithm>

#include "ops/fused/fused.h"
#include "passes/queries.h"

namespace ferrule {

/// A Conv of images with constant weights, alone or at the start of a fused node.
class ConvStage {
 public:
  explicit ConvStage(const Node* node) : node_(node) {
    if (node == nullptr) return;
    const Node& first = without_epilogue(*node);
    // In a fused node, the first inputs are those of its first part.
    if (!first.is("Conv") || !is_float32(node->output()) || first.input(0) == first.input(1)) return;
    const ConstantPtr& weights = node->input(1)->constant();
    if (!weights || weights->shape().size() != 4 || weights->byte_size() == 0) return;
    conv_ = &first;
    filters_ = weights->shape();
  }

  bool is_depthwise() const {
    return conv_ && attributes().groups > 1 && filters_[0] == attributes().groups && filters_[1] == 1;
  }
  bool is_one_by_one() const {
    return conv_ && attributes().groups == 1 && filters_[2] == 1 && filters_[3] == 1 && !attributes().is_strided() &&
           !attributes().has_pads();
  }

  /// Whether nothing in the stage but its Conv reads the image.
  bool only_convolves_image() const { return conv_->input(0)->sole_consumer() != nullptr; }
  /// Whether this stage's result has the shape of its Conv's, and nothing reads it but the Conv of the next.
  bool feeds_only(const ConvStage& next) const {
    const Edge* const result = node_->output();
    return result->info.shape && result->info.shape == conv_->output()->info.shape && next.node_->input(0) == result &&
           result->sole_consumer() && next.only_convolves_image();
  }

 private:
  ConvAttributes attributes() const { return conv_->attributes.as<ConvAttributes>(); }

  const Node* node_;
  const Node* conv_ = nullptr;
  Shape filters_;
};

}  // namespace ferrule
