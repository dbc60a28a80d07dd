// Einsum, as one GEMM for each operand after the first.
#include "ops/einsum.h"

#include <algorithm>

#include "core/data_type.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/families.h"
#include "ops/standard/matmul.h"

namespace ferrule {
namespace {

// A letter is its own code. The axes of an ellipsis are numbered on from kEllipsis, last axis first.
using Labels = SmallVector<int64_t>;
constexpr int64_t kEllipsis = 128;

bool contains(const Labels& labels, int64_t label) { return std::ranges::find(labels, label) != labels.end(); }

Labels parse_term(std::string_view term) {
  Labels labels;
  while (!term.empty()) {
    const bool is_ellipsis = term.starts_with("...") && !contains(labels, kEllipsis);
    const char lower = static_cast<char>(term[0] | ('a' - 'A'));
    check(is_ellipsis || (lower >= 'a' && lower <= 'z'), "the equation cannot go on with '{}'", term);
    labels.push_back(is_ellipsis ? kEllipsis : term[0]);
    term.remove_prefix(is_ellipsis ? 3 : 1);
  }
  return labels;
}

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
};

std::shared_ptr<const void> prepare_equation(const Attributes& attributes) {
  std::string text(attributes.text("equation"));
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string_view left = std::string_view(text).substr(0, arrow);
  auto equation = std::make_shared<Equation>();
  for (size_t start = 0; start <= left.size();) {
    const size_t end = std::min(left.find(',', start), left.size());
    equation->inputs.push_back(parse_term(left.substr(start, end - start)));
    start = end + 1;
  }
  if (arrow == std::string::npos) {
    equation->output = {kEllipsis};
    for (char letter = 'A'; letter <= 'z'; ++letter) {
      if (std::ranges::count(left, letter) == 1) equation->output.push_back(letter);
    }
  } else {
    equation->output = parse_term(std::string_view(text).substr(arrow + 2));
  }
  for (const int64_t label : equation->output) {
    check(
        label == kEllipsis || (std::ranges::count(equation->output, label) == 1 && std::ranges::count(left, label) > 0),
        "each output label of '{}' must appear once there, and in an input", text);
  }
  return equation;
}

Labels with_ellipsis_of(const Labels& term, int64_t axes) {
  Labels labels;
  for (const int64_t label : term) {
    for (int64_t i = label == kEllipsis ? axes : 1; i-- > 0;) labels.push_back(label + i);
  }
  return labels;
}

// The label of each axis of an operand.
Labels labels_for_rank(const Labels& term, int64_t rank) {
  Labels labels = with_ellipsis_of(term, rank + 1 - std::ssize(term));
  check(std::ssize(labels) == rank, "an operand has rank {}, but the equation gives it {} axes", rank, labels.size());
  return labels;
}

// The size that each label stands for.
class LabelSizes {
 public:
  void add(const Labels& term, const Dims& shape) {
    const Labels labels = labels_for_rank(term, std::ssize(shape));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!contains(labels_, labels[axis])) {
        labels_.push_back(labels[axis]);
        sizes_.push_back(1);
      }
      Dim& size = sizes_[index_of(labels[axis])];
      check(size == 1 || shape[axis] == 1 || !differs(size, shape[axis]),
            "axis {} of {} shares its label with an axis of size {}", axis, shape, size);
      size = broadcast({size}, {shape[axis]})[0];
      ellipsis_axes_ = std::max(ellipsis_axes_, labels[axis] + 1 - kEllipsis);
    }
  }

  const Labels& labels() const { return labels_; }
  Labels output_labels(const Equation& equation) const { return with_ellipsis_of(equation.output, ellipsis_axes_); }
  Dims dims(const Labels& labels) const {
    Dims result;
    for (const int64_t label : labels) result.push_back(sizes_[index_of(label)]);
    return result;
  }
  Shape shape(const Labels& labels) const { return exact_shape({.shape = dims(labels)}); }
  Shape matrices(const Labels& batch, const Labels& down, const Labels& across) const {
    return {element_count(shape(batch)), element_count(shape(down)), element_count(shape(across))};
  }

 private:
  size_t index_of(int64_t label) const { return std::ranges::find(labels_, label) - labels_.begin(); }

  Labels labels_;
  Dims sizes_;
  int64_t ellipsis_axes_ = 0;
};

void einsum_rule(ShapeContext& context) {
  const auto& equation = context.prepared<Equation>();
  check(equation.inputs.size() == context.num_inputs(), "the equation has {} operands, but there are {} inputs",
        equation.inputs.size(), context.num_inputs());
  LabelSizes sizes;
  for (size_t i = 0; i < context.num_inputs(); ++i) {
    require_common_type(context, kNumbers, {i});
    sizes.add(equation.inputs[i], context.shape(i));
  }
  context.set_shape(0, sizes.dims(sizes.output_labels(equation)));
}

struct Factor {
  Tensor tensor;
  Labels labels;
};

Labels joined(Labels labels, const Labels& second, const Labels& third) {
  labels.append(second.begin(), second.end());
  labels.append(third.begin(), third.end());
  return labels;
}

// This also takes diagonals and broadcasts.
Strides strides_along(const Labels& order, const Labels& labels, const Shape& shape, const Strides& own) {
  Strides strides(order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      if (labels[axis] == order[i] && shape[axis] != 1) strides[i] += own[axis];
    }
  }
  return strides;
}

// Copies an operand into `target`, whose axes have the labels `order`.
void arrange(const Factor& operand, const Labels& order, Tensor& target) {
  copy_view(operand.tensor, 0, strides_along(order, operand.labels, operand.tensor.shape(), operand.tensor.strides()),
            target);
}

// The part that each label plays in the GEMM of two operands. Those that are not `needed` later are summed over.
struct Roles {
  Roles(const LabelSizes& sizes, const Labels& a, const Labels& b, const Labels& needed) {
    for (const int64_t label : sizes.labels()) {
      const bool in_a = contains(a, label);
      const bool in_b = contains(b, label);
      if (!in_a && !in_b) continue;
      Labels& kept = in_a && in_b ? batch : (in_a ? rows : columns);
      (contains(needed, label) ? kept : summed).push_back(label);
    }
  }

  Labels batch;
  Labels rows;
  Labels columns;
  Labels summed;
};

Factor contract(KernelContext& context, const LabelSizes& sizes, const Factor& a, const Factor& b,
                const Labels& needed) {
  const Roles roles(sizes, a.labels, b.labels, needed);
  const auto matrices = [&](const Factor& operand, const Labels& down, const Labels& across) {
    const Labels order = joined(roles.batch, down, across);
    Tensor result = context.scratch_tensor(operand.tensor.type(), sizes.shape(order));
    arrange(operand, order, result);
    return result.reshaped(sizes.matrices(roles.batch, down, across));
  };
  Tensor product = context.scratch_tensor(a.tensor.type(), sizes.matrices(roles.batch, roles.rows, roles.columns));
  matmul(context, matrices(a, roles.rows, roles.summed), matrices(b, roles.summed, roles.columns), product);
  const Labels labels = joined(roles.batch, roles.rows, roles.columns);
  return {product.reshaped(sizes.shape(labels)), labels};
}

void einsum_kernel(KernelContext& context) {
  const auto& equation = context.prepared<Equation>();
  const size_t count = context.num_inputs();
  const DataType type = is_float(context.output().type()) ? context.output().type() : DataType::kInt64;
  LabelSizes sizes;
  for (size_t i = 0; i < count; ++i) sizes.add(equation.inputs[i], to_dims(context.input(i).shape()));
  const auto labels_of = [&](size_t i) { return labels_for_rank(equation.inputs[i], context.input(i).rank()); };
  // A lone operand is summed by a GEMM with 1.
  const auto operand = [&](size_t i) -> Factor {
    if (i < count) return {context.scratch_converted(context.input(i), type), labels_of(i)};
    Tensor one = context.scratch_tensor(type, {});
    generate(context, one, [](int64_t /*index*/) { return 1; });
    return {one, {}};
  };
  const Labels output = sizes.output_labels(equation);
  Factor result = operand(0);
  for (size_t i = 1; i < std::max<size_t>(count, 2); ++i) {
    Labels needed = output;
    for (size_t later = i + 1; later < count; ++later) needed = joined(needed, labels_of(later), {});
    result = contract(context, sizes, result, operand(i), needed);
  }
  compute_as(context, type, context.output(), [&](Tensor& y) { arrange(result, output, y); });
}

}  // namespace

SpelledEinsum spell_out_einsum(const Attributes& attributes, std::span<const int64_t> ranks) {
  const auto equation = std::static_pointer_cast<const Equation>(prepare_equation(attributes));
  LabelSizes sizes;
  for (size_t i = 0; i < ranks.size(); ++i) sizes.add(equation->inputs[i], Dims(ranks[i], 1));
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  const Labels& known = sizes.labels();
  check(known.size() <= kLetters.size(), "the equation has more axes than there are letters");
  const auto spelled = [&](const Labels& labels) {
    std::string text;
    for (const int64_t label : labels) text += kLetters[std::ranges::find(known, label) - known.begin()];
    return text;
  };
  SpelledEinsum result{{}, spelled(sizes.output_labels(*equation)), std::string(kLetters.substr(known.size()))};
  for (size_t i = 0; i < ranks.size(); ++i)
    result.inputs.push_back(spelled(labels_for_rank(equation->inputs[i], ranks[i])));
  return result;
}

std::optional<EinsumSplit> split_einsum(const Node& einsum) {
  // The search takes the cube of the count.
  constexpr size_t kMostOperands = 16;
  constexpr double kUnknownSize = 64;
  const auto& equation = *static_cast<const Equation*>(einsum.prepared.get());
  const size_t count = equation.inputs.size();
  if (count < 3 || count > kMostOperands) return std::nullopt;
  LabelSizes sizes;
  for (size_t i = 0; i < count; ++i) {
    if (!einsum.input(i)->info.shape) return std::nullopt;
    sizes.add(equation.inputs[i], *einsum.input(i)->info.shape);
  }
  const auto volume = [&](const Labels& labels) {
    double product = 1;
    for (const int64_t label : labels) {
      const Dim size = label == kEllipsis ? Dim() : sizes.dims({label})[0];
      product *= size.is_constant() ? static_cast<double>(size.value()) : kUnknownSize;
    }
    return product;
  };
  const auto spelled = [](const Labels& labels) {
    return join(labels, "", [](int64_t label) {
      return label == kEllipsis ? std::string("...") : std::string(1, static_cast<char>(label));
    });
  };

  // Greedily: the pair with the least result, and of those the one that takes the least work.
  std::optional<EinsumSplit> best;
  std::pair<double, double> least;
  for (size_t first = 0; first < count; ++first) {
    for (size_t second = first + 1; second < count; ++second) {
      Labels needed = joined(equation.output, {kEllipsis}, {});
      std::string others;
      for (size_t i = 0; i < count; ++i) {
        if (i == first || i == second) continue;
        needed = joined(needed, equation.inputs[i], {});
        others += "," + spelled(equation.inputs[i]);
      }
      Labels all;
      Labels kept;
      for (const int64_t label : joined(equation.inputs[first], equation.inputs[second], {})) {
        if (contains(all, label)) continue;
        all.push_back(label);
        if (contains(needed, label)) kept.push_back(label);
      }
      const std::pair cost(volume(kept), volume(all));
      if (best && cost >= least) continue;
      least = cost;
      best = {
          first, second,
          format_text("{},{}->{}", spelled(equation.inputs[first]), spelled(equation.inputs[second]), spelled(kept)),
          format_text("{}{}->{}", spelled(kept), others, spelled(equation.output))};
    }
  }
  return best;
}

EinsumGemm einsum_as_gemm(const Operation& einsum, const ArrayLayout& a, const ArrayLayout& b) {
  const auto& equation = *static_cast<const Equation*>(einsum.prepared.get());
  LabelSizes sizes;
  sizes.add(equation.inputs[0], to_dims(a.shape));
  sizes.add(equation.inputs[1], to_dims(b.shape));
  const Labels a_labels = labels_for_rank(equation.inputs[0], std::ssize(a.shape));
  const Labels b_labels = labels_for_rank(equation.inputs[1], std::ssize(b.shape));
  const Labels output = sizes.output_labels(equation);
  const Roles roles(sizes, a_labels, b_labels, output);
  const auto factor = [&](const ArrayLayout& array, const Labels& labels, const Labels& down, const Labels& across) {
    const Labels order = joined(roles.batch, down, across);
    return EinsumGemm::Factor{{sizes.shape(order), strides_along(order, labels, array.shape, array.strides)},
                              sizes.matrices(roles.batch, down, across)};
  };
  const Labels labels = joined(roles.batch, roles.rows, roles.columns);
  const Shape shape = sizes.shape(labels);
  return {factor(a, a_labels, roles.rows, roles.summed), factor(b, b_labels, roles.summed, roles.columns),
          strides_along(output, labels, shape, row_major_strides(shape))};
}

std::optional<EinsumProjection> einsum_as_projection(const Operation& einsum, const Dims& x, const Shape& weights,
                                                     size_t weights_input) {
  const auto& equation = *static_cast<const Equation*>(einsum.prepared.get());
  LabelSizes sizes;
  sizes.add(equation.inputs[weights_input], to_dims(weights));  // First, so that their axes keep their order.
  sizes.add(equation.inputs[1 - weights_input], x);
  const Labels x_labels = labels_for_rank(equation.inputs[1 - weights_input], std::ssize(x));
  const Labels weights_labels = labels_for_rank(equation.inputs[weights_input], std::ssize(weights));
  const Labels output = sizes.output_labels(equation);
  const Roles roles(sizes, x_labels, weights_labels, output);
  const auto is_shared = [&](int64_t label) { return contains(x_labels, label) && contains(weights_labels, label); };
  // An axis beyond these belongs to a batch, or to a diagonal.
  if (!std::ranges::all_of(roles.summed, is_shared) || roles.rows.size() + roles.summed.size() != x.size() ||
      roles.summed.size() + roles.columns.size() != weights.size())
    return std::nullopt;
  const auto axes_of = [](const Labels& wanted, const Labels& labels) {
    Axes axes;
    for (const int64_t label : wanted) axes.push_back(std::ranges::find(labels, label) - labels.begin());
    return axes;
  };
  EinsumProjection projection{.x_order = axes_of(joined(roles.rows, roles.summed, {}), x_labels),
                              .weights_order = axes_of(joined(roles.summed, roles.columns, {}), weights_labels),
                              .summed_axes = roles.summed.size(),
                              .output_order = axes_of(output, joined(roles.rows, roles.columns, {}))};
  for (size_t i = 0; i < roles.summed.size(); ++i) {
    if (weights[projection.weights_order[i]] == 1 && x[projection.x_order[roles.rows.size() + i]] != 1)
      return std::nullopt;
  }
  return projection;
}

void add_einsum_ops(Registry& registry) {
  registry.add({.name = "Einsum",
                .inputs = {1, Arity::kAny},
                .attributes = "equation",
                .shape_rule = einsum_rule,
                .kernel = einsum_kernel,
                .traits = kWidens | kContracts,
                .prepare = prepare_equation});
}

}  // namespace ferrule
