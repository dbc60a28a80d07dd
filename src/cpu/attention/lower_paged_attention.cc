#include <cstring>

#include "cpu/attention/paged_attention.h"
#include "cpu/lowering.h"
#include "ops/fused/paged_attention.h"

namespace ferrule::cpu {

std::unique_ptr<Kernel> lower_paged_attention(const Lowering& lowering) {
  const PagedAttentionAttributes attributes = paged_attention_attributes(lowering.group.first().attributes);
  return make_kernel([&simd = lowering.simd, attributes](Binder& binder) {
    using enum PagedAttentionInputs::Position;
    const View queries = binder.dense_along(binder.input(kQueries), 3);
    const View keys = binder.dense_along(binder.input(kKeys), 3);
    const View values = binder.dense_along(binder.input(kValues), 3);
    const View batch = binder.input(kBatch);
    const View sinks = binder.input(kSinks);
    // Exports go on to put the heads of each query side by side.
    const View output = binder.allocate_output(0, {0, 2, 1, 3});
    const PagedAttention attention(simd, {queries.shape[1], keys.shape[1], keys.shape[3], values.shape[3]}, attributes);
    binder.emit({.kernel = "paged attention",
                 .reads = {queries, keys, values, batch, sinks},
                 .writes = {output},
                 .scratch_bytes = attention.scratch_bytes()},
                [=, &simd](const Frame& frame) {
                  const auto heads_of = [&](const View& view) {
                    return PagedAttention::Heads<const float>{frame.at(view.address), view.strides[1], view.strides[2]};
                  };
                  PagedBatch sequences;
                  std::memcpy(&sequences, frame.at<std::byte>(batch.address), sizeof(PagedBatch));
                  attention.run(cores_of(simd, frame),
                                {sequences,
                                 heads_of(queries),
                                 heads_of(keys),
                                 heads_of(values),
                                 {frame.at(output.address), output.strides[1], output.strides[2]},
                                 {frame.at(sinks.address), sinks.exists() && sinks.size() > 1 ? sinks.strides[0] : 0}});
                });
    return true;
  });
}

}  // namespace ferrule::cpu
