#include "tuning/samples.h"

#include <algorithm>

#include "core/check.h"
#include "core/integer_math.h"
#include "ops/kernel_tools.h"

namespace ferrule::tuning {
namespace {

constexpr size_t kSamplesForEachHeldBack = 4;
// A lone batch is cut into no more samples than this, so that the rows of a large table are not run one at a time.
constexpr int64_t kMostPartsOfBatch = 64;

// How the first axis of an array is cut.
struct Cut {
  bool operator==(const Cut& other) const = default;

  int64_t items;
  int64_t items_per_sample;
};

const ValueSpec* spec_with_shape(std::span<const ValueSpec> inputs, const std::string& name) {
  const auto found = std::ranges::find(inputs, name, &ValueSpec::name);
  return found != inputs.end() && found->shape ? &*found : nullptr;
}

bool has_extra_axis(const Tensor& tensor, const ValueSpec& input) {
  return tensor.shape().size() == input.shape->size() + 1;
}

std::optional<Cut> cut_for(const Value& value, const ValueSpec* input, bool is_alone) {
  if (!input || !value.is_tensor() || value.tensor().rank() == 0 || value.tensor().size() == 0) return std::nullopt;
  const int64_t items = value.tensor().dim(0);
  if (has_extra_axis(value.tensor(), *input)) return Cut{items, 1};
  if (value.tensor().shape().size() != input->shape->size()) return std::nullopt;
  const int64_t declared = input->shape->front().size;
  if (declared == Dimension::kDynamic)
    return is_alone ? std::optional(Cut{items, ceil_div(items, kMostPartsOfBatch)}) : std::nullopt;
  return declared > 0 && items > declared && items % declared == 0 ? std::optional(Cut{items, declared}) : std::nullopt;
}

Tensor items_of(const Tensor& batch, int64_t first, int64_t count) {
  Shape shape = batch.shape();
  const int64_t item_size = batch.size() / std::exchange(shape[0], count);
  Tensor items = Tensor::empty(batch.type(), shape);
  copy_view(batch.contiguous(), first * item_size, row_major_strides(shape), items);
  return items;
}

void append_parts(const NamedValues& sample, std::span<const ValueSpec> inputs, bool is_alone,
                  std::vector<NamedValues>& parts) {
  std::vector<std::optional<Cut>> cuts;
  std::optional<Cut> common;
  for (const auto& [name, value] : sample) {
    const std::optional<Cut>& cut = cuts.emplace_back(cut_for(value, spec_with_shape(inputs, name), is_alone));
    if (cut && common && cut != common) return parts.push_back(sample);
    if (cut) common = cut;
  }
  if (!common) return parts.push_back(sample);
  for (int64_t first = 0; first < common->items; first += common->items_per_sample) {
    NamedValues& part = parts.emplace_back(sample);
    for (size_t i = 0; i < part.size(); ++i) {
      if (!cuts[i]) continue;
      Tensor& tensor = part[i].second.tensor();
      tensor = items_of(tensor, first, std::min(common->items_per_sample, common->items - first));
      if (has_extra_axis(tensor, *spec_with_shape(inputs, part[i].first)))
        tensor = tensor.reshaped(Shape(tensor.shape().begin() + 1, tensor.shape().end()));
    }
  }
}

}  // namespace

Samples::Samples(std::span<const NamedValues> given, std::span<const ValueSpec> inputs) {
  std::vector<NamedValues> parts;
  for (const NamedValues& sample : given) append_parts(sample, inputs, given.size() == 1, parts);
  check(parts.size() >= 2,
        "tuning needs two samples or more, so that one can be held back, but it was given {}; a few dozen are better",
        parts.size());
  // They are taken from all over, since files are often sorted by class. The last is always among them.
  const auto is_held_back = [&](size_t index) { return (parts.size() - 1 - index) % kSamplesForEachHeldBack == 0; };
  for (const bool held_back : {false, true}) {
    calibration_count = all.size();
    for (size_t i = 0; i < parts.size(); ++i) {
      if (is_held_back(i) == held_back) all.push_back(std::move(parts[i]));
    }
  }
}

}  // namespace ferrule::tuning
