#include "generation/past_join.h"

#include "core/strided.h"
#include "ops/typed_attributes.h"
#include "passes/queries.h"

namespace ferrule {

std::optional<PastJoin> PastJoin::ending_in(const Node* last) {
  if (!last || last->output()->info.rank() != 4) return std::nullopt;
  const Node* const scatter = last->is("Slice") ? made_by(last->input(0), "TensorScatter") : nullptr;
  const Node* const pad = scatter ? made_by(scatter->input(0), "Pad") : nullptr;
  if (!pad && !(last->is("Concat") && last->inputs().size() == 2)) return std::nullopt;
  const Node& join = pad ? *scatter : *last;
  Edge* const update = join.input(1);
  if (normalize_axis(join.attributes.as<TensorScatterAttributes>().axis, 4) != 2 ||
      !update->info.dim(1).is_constant() || !update->info.dim(3).is_constant())
    return std::nullopt;
  return PastJoin{pad ? pad->input(0) : join.input(0), update, join.output(), pad};
}

Edge* before_casts(Edge* edge) {
  while (made_by(edge, "Cast")) edge = edge->producer()->input(0);
  return edge;
}

}  // namespace ferrule
