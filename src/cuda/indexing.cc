// Operators that pick elements by index: gathers, scatters, rotary embeddings, the likelihood loss and Resize.
#include "cuda/lowering.h"
#include "ops/resize.h"

namespace ferrule::cuda {
namespace {

// How the data and the indices step through the shape of the gathered, or scattered, elements.
struct Indexing {
  Indexing(const Binder& binder, const View& data, const Shape& shape)
      : data{data.address, data.type, shape, Strides(shape.size())},
        indices{binder.input(1).address, binder.input(1).type, shape, Strides(shape.size())},
        is_indexed(shape.size()) {
    const View& given = binder.input(1);
    const std::string& name = binder.operation().op_type;
    const bool has_tuples = name.ends_with("ND");
    const size_t first = has_tuples ? binder.attributes().as<GatherNdAttributes>().batch_axes
                                    : normalize_axis(binder.attributes().as<GatherAttributes>().axis, data.rank());
    if (has_tuples) picked = {.count = static_cast<int>(given.shape.back()), .tuple_step = given.strides.back()};
    std::copy_n(data.shape.begin() + first, picked.count, picked.sizes.begin());
    std::copy_n(data.strides.begin() + first, picked.count, picked.strides.begin());

    // The axes of the data before and after the picked ones are the first and the last of the shape.
    const size_t after = data.rank() - first - picked.count;
    std::copy_n(data.strides.begin(), first, this->data.strides.begin());
    std::copy_n(data.strides.end() - after, after, this->data.strides.end() - after);
    std::fill(is_indexed.begin() + first, is_indexed.end() - after, true);
    std::copy_n(given.strides.begin(), given.rank() - (has_tuples ? 1 : 0),
                indices.strides.begin() + (name == "Gather" ? first : 0));
  }

  View data;
  View indices;
  SmallVector<bool> is_indexed;  // The axes along which only the indices say where the element is.
  PickedAxes picked;
};

bool bind_gather(Binder& binder) {
  if (binder.input(0).size() == 0) return false;
  const Indexing indexing(binder, binder.input(0), binder.output().shape);
  Emitter<Gather> kernel;
  kernel->element_size = static_cast<int>(element_size(indexing.data.type));
  kernel->picked = indexing.picked;
  binder.set_output(0, binder.allocate(indexing.data.type, indexing.data.shape, natural_order(indexing.data.rank())));
  kernel.writes(kernel->result, binder.output());
  kernel.reads(kernel->data, indexing.data);
  kernel.reads(kernel->indices, indexing.indices);
  kernel->walk = kernel.walk(binder.output().shape);
  kernel.emit(binder, "gather");
  return true;
}

View emit_resample(Binder& binder, const ResizeGeometry& geometry, size_t axis, const View& x) {
  const int64_t count = geometry.axes[axis].output;
  const int64_t taps = geometry.taps(axis);
  Tensor offsets = Tensor::empty(DataType::kInt64, {count, taps});
  std::vector<double> weights(count * taps);
  for (int64_t i = 0; i < count; ++i)
    geometry.sample(axis, i, offsets.mutable_values<int64_t>().subspan(i * taps, taps),
                    std::span(weights).subspan(i * taps, taps));
  for (int64_t& offset : offsets.mutable_values<int64_t>()) offset *= x.strides[axis];

  View source = x;
  source.shape[axis] = count;
  source.strides[axis] = 0;
  const auto table = [&](const Tensor& tensor) {
    View view{binder.constant(tensor).address, tensor.type(), source.shape, Strides(x.rank())};
    view.strides[axis] = taps;
    return view;
  };
  View result = binder.allocate(binder.output().type, source.shape, order_like(x, source.shape));
  Emitter<Resample> kernel;
  kernel->taps = taps;
  kernel.writes(kernel->result, result);
  kernel.reads(kernel->source, source);
  kernel.reads(kernel->offsets, table(offsets));
  kernel.reads(kernel->weights, table(Tensor::of(offsets.shape(), std::vector<float>(weights.begin(), weights.end()))));
  kernel->walk = kernel.walk(result.shape);
  kernel.emit(binder, "resize");
  return result;
}

}  // namespace

std::unique_ptr<Kernel> lower_gather(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  if (!node.is("Gather") && !node.is("GatherElements") && !node.is("GatherND")) return nullptr;
  // One known index is only a slice.
  const std::shared_ptr<const Kernel> as_slice = lower_layout_operator(node);
  return make_kernel(
      [as_slice](Binder& binder) { return (as_slice && as_slice->bind(binder)) || bind_gather(binder); });
}

std::unique_ptr<Kernel> lower_scatter(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  if (!node.is("ScatterElements") && !node.is("ScatterND")) return nullptr;
  using enum ScatterAttributes::Reduction;
  const auto reduction = node.attributes.as<ScatterAttributes>().reduction;
  const bool adds_floats = reduction == kAdd && node.input(0)->info.type == DataType::kFloat32;
  if (reduction != kNone && !adds_floats) return nullptr;
  return make_kernel([adds_floats](Binder& binder) {
    const View result = binder.allocate_output();
    binder.copy(binder.input(0), result);
    const View& updates = binder.input(2);
    const Indexing indexing(binder, result, updates.shape);
    Emitter<Scatter> kernel;
    kernel->element_size = static_cast<int>(element_size(result.type));
    kernel->adds_floats = adds_floats;
    kernel->picked = indexing.picked;
    kernel.reads(kernel->updates, updates);
    kernel.reads(kernel->indices, indexing.indices);
    kernel.writes(kernel->result, indexing.data);
    kernel.work().reads.push_back(result);
    // A later update must win, so a line is walked in the order of the shape and not of memory.
    kernel->walk = kernel.walk_lines(updates.shape, indexing.is_indexed, /*in_order=*/true);
    kernel.emit(binder, "scatter");
    return true;
  });
}

std::unique_ptr<Kernel> lower_tensor_scatter(const Lowering& lowering) {
  if (!lowering.node.is("TensorScatter")) return nullptr;
  return make_kernel([](Binder& binder) {
    const View result = binder.allocate_output();
    const auto attributes = binder.attributes().as<TensorScatterAttributes>();
    const size_t axis = normalize_axis(attributes.axis, result.rank());
    const View update = stored_as(binder, binder.input(1), result.type);
    const auto along = [&](size_t own, int64_t stride) {
      Strides strides(result.rank());
      strides[own] = stride;
      return strides;
    };
    Emitter<UpdateCache> kernel;
    kernel->capacity = result.shape[axis];
    kernel->new_positions = update.shape[axis];
    kernel->update_step = update.strides[axis];
    kernel->is_circular = attributes.mode == TensorScatterAttributes::Mode::kCircular;
    kernel->element_size = static_cast<int>(element_size(result.type));
    kernel.writes(kernel->result, result);
    kernel.reads(kernel->cache, stored_as(binder, binder.input(0), result.type));
    if (update.size() > 0) kernel.reads(kernel->update, update.sliced(axis, 0, 1).broadcast(result.shape));
    if (const View& starts = binder.input(2); starts.exists())
      kernel.reads(kernel->starts, View{starts.address, starts.type, result.shape, along(0, starts.strides[0])});
    kernel.walks(kernel->position_steps, along(axis, 1));
    kernel->walk = kernel.walk(result.shape);
    kernel.emit(binder, "scatter");
    return true;
  });
}

std::unique_ptr<Kernel> lower_rotary_embedding(const Lowering& lowering) {
  return make_kernel([attributes = lowering.node.attributes.as<RotaryEmbeddingAttributes>()](Binder& binder) {
    const Shape shape = binder.input(0).shape;
    const bool has_heads = shape.size() == 4;
    const View x = has_heads ? binder.input(0).permuted({0, 2, 1, 3})
                             : binder.reshaped(binder.input(0),
                                               {shape[0], shape[1], attributes.heads, shape[2] / attributes.heads});
    const View& cosines = binder.input(1);
    const View& positions = binder.input(3);
    if (cosines.size() == 0) return false;
    Emitter<Rotate> kernel;
    kernel->tokens = x.shape[1];
    kernel->all_tokens = x.shape[0] * x.shape[1];
    kernel->heads = x.shape[2];
    kernel->features = x.shape[3];
    kernel->pairs = cosines.shape.back();
    kernel->table_rows = cosines.size() / kernel->pairs;
    kernel->position_count = positions.exists() ? positions.size() : 0;
    kernel->is_interleaved = attributes.is_interleaved;
    kernel.reads_by_axis(kernel->x, x);
    kernel.reads(kernel->cosines, binder.contiguous(cosines));
    kernel.reads(kernel->sines, binder.contiguous(binder.input(2)));
    kernel.reads(kernel->positions, binder.contiguous(positions));
    kernel.writes(kernel->result, binder.allocate_output(0, has_heads ? Axes{0, 2, 1, 3} : Axes{0, 1, 2}));
    kernel.emit(binder, "rotate");
    return true;
  });
}

std::unique_ptr<Kernel> lower_likelihood_loss(const Lowering& /*lowering*/) {
  return make_kernel([](Binder& binder) {
    const View& logs = binder.input(0);
    const View& targets = binder.input(1);
    if (logs.size() == 0) return false;
    const View losses = binder.allocate(DataType::kFloat32, targets.shape, natural_order(targets.rank()));
    const View weights = binder.allocate(DataType::kFloat32, targets.shape, natural_order(targets.rank()));
    Emitter<Likelihood> kernel;
    kernel->classes = logs.shape[1];
    kernel->class_step = logs.strides[1];
    const auto [ignored, reduction] = binder.attributes().as<LossAttributes>();
    kernel->ignores = ignored.has_value();
    kernel->ignored = ignored.value_or(0);
    kernel.writes(kernel->losses, losses);
    kernel.writes(kernel->weights, weights);
    kernel.reads(kernel->logs, logs.sliced(1, 0, 1).reshaped(targets.shape).value());
    kernel.reads(kernel->targets, targets);
    kernel.reads(kernel->class_weights.data, binder.contiguous(binder.input(2)));
    kernel->walk = kernel.walk(targets.shape);
    kernel.emit(binder, "likelihood");

    const auto total = [&](const View& terms) {
      const SmallVector<bool> all(terms.rank(), true);
      return binder.reshaped(emit_reduction(binder, terms, all, Reduction::kSum, terms.type), {});
    };

    PointwiseProgram quotient;
    quotient.apply(Opcode::kDiv, {quotient.operand(0), quotient.operand(1)});
    const View result = reduction == LossAttributes::Reduction::kNone ? losses : total(losses);
    binder.set_output(0, reduction == LossAttributes::Reduction::kMean
                             ? emit_pointwise(binder, quotient, {result, total(weights)}, {})
                             : result);
    return true;
  });
}

std::unique_ptr<Kernel> lower_resize(const Lowering& lowering) {
  if (ResizeSettings(lowering.group.first().attributes).coordinates == ResizeSettings::Coordinates::kCropAndResize)
    return nullptr;
  return make_kernel([](Binder& binder) {
    View x = binder.input(0);
    if (x.size() == 0) return false;
    const ResizeGeometry geometry(binder.attributes(), x.shape, binder.value(1), binder.value(2), binder.value(3));
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      if (!geometry.is_unchanged(axis)) x = emit_resample(binder, geometry, axis, x);
    }
    binder.set_output(0, x);
    return true;
  });
}

}  // namespace ferrule::cuda
