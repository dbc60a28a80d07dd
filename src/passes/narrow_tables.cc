// Mixed precision for embeddings: a table is kept as float16, and the rows that are looked up are widened.
#include <unordered_map>

#include "ops/inference.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {

void narrow_tables(Graph& main) {
  std::unordered_map<ConstantPtr, ConstantPtr> narrowed;
  const auto narrow = [&](Graph& graph, Node& node) {
    const Edge* const table = node.input(0);
    if (!node.is("Gather") || !is_float32(table) || !table->constant() ||
        table->constant()->byte_size() <= Constant::kSmallBytes)
      return;
    ConstantPtr& fp16 = narrowed[table->constant()];
    if (!fp16) fp16 = Constant::converted(table->constant(), DataType::kFloat16);
    const GraphBuilder build(graph, node);
    Edge* const rows = build.op("Gather", {graph.add_constant(fp16), node.input(1)}, node.attributes);
    graph.replace_uses(node.output(), build.cast(rows, DataType::kFloat32));
  };
  infer_shapes(main, narrow, Composites::kKeep);
}

}  // namespace ferrule
