#include "generation/decoder_inputs.h"

#include "core/convert.h"
#include "generation/export_names.h"

namespace ferrule {

// Multimodal rotary embeddings take three positions for each token, along a first axis. In text, they are the same.
ValueInfo info_for_one_text(const ValueSpec& spec) {
  ValueInfo info = ValueInfo::of(spec);
  const int64_t batch_axis = role_of(spec.name) == Decoder::Role::kPositions && info.rank() == 3 ? 1 : 0;
  if (info.shape && info.rank() >= 2 && !info.dim(batch_axis).is_constant()) (*info.shape)[batch_axis] = 1;
  return info;
}

Tensor value_for(const Decoder::Input& input, int64_t past, int64_t count) {
  const size_t rank = input.spec.shape ? input.spec.shape->size() : 2;
  Shape shape(rank, 1);
  if (rank > 0) shape.back() = input.role == Decoder::Role::kMask ? past + count : count;
  if (input.role == Decoder::Role::kPositions && rank == 3) shape.front() = 3;
  std::vector<int64_t> values(element_count(shape), 1);
  if (input.role == Decoder::Role::kPositions) {
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = past + i % count;
  }
  return converted(Tensor::of(shape, values), input.spec.type);
}

void stop_evictions(Graph& graph) {
  for_each_graph(graph, [](Graph& each) {
    for (Node& node : each.nodes()) {
      if (node.op_type == "GroupQueryAttention") node.attributes.erase("sliding_window_cache");
    }
  });
}

}  // namespace ferrule
