// Operators that look keys up, and that turn maps into tensors or back.
#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/integer_math.h"
#include "core/tensor_internals.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/ml/families.h"
#include "ops/ml/prediction.h"
#include "ops/standard/cast.h"

namespace ferrule {
namespace {

constexpr int64_t kStepsOfALookup = 16;

// Finds the positions of strings or numbers in a list. NaN finds NaN, and the last of equal keys counts.
class KeyIndex {
 public:
  explicit KeyIndex(Tensor keys) : keys_(std::move(keys)) {
    if (keys_.size() == 0) fail(ErrorCode::kInvalidModel, "it has no keys");
    for (int64_t i = 0; i < keys_.size(); ++i)
      (holds_text() ? texts_[text_at(keys_, i)] : numbers_[code_at(keys_, i)]) = i;
    counts_from_zero_ = keys_.type() == DataType::kInt64 &&
                        std::ranges::equal(keys_.values<int64_t>(), std::views::iota(int64_t{0}, keys_.size()));
  }

  const Tensor& keys() const { return keys_; }
  bool holds_text() const { return keys_.type() == DataType::kString; }

  // The position of element `i` of `tensor`, or kNoSource.
  int64_t find(const Tensor& tensor, int64_t i) const {
    if (counts_from_zero_ && tensor.type() == DataType::kInt64) {
      const int64_t key = raw_elements<int64_t>(tensor)[i];
      return key >= 0 && key < keys_.size() ? key : kNoSource;
    }
    const auto position = [](const auto& map, auto key) {
      const auto found = map.find(key);
      return found == map.end() ? kNoSource : found->second;
    };
    return holds_text() ? position(texts_, text_at(tensor, i)) : position(numbers_, code_at(tensor, i));
  }

 private:
  static std::string_view text_at(const Tensor& tensor, int64_t i) { return raw_elements<std::string_view>(tensor)[i]; }

  int64_t code_at(const Tensor& tensor, int64_t i) const {
    const auto read = [&]<class T>(T value) {
      if (tensor.type() == kDataTypeOf<T>) return raw_elements<T>(tensor)[i];
      convert(raw_elements<std::byte>(tensor) + i * element_size(tensor.type()), tensor.type(), &value, kDataTypeOf<T>,
              1);
      return value;
    };
    if (!is_float(keys_.type())) return read(int64_t());
    const double value = read(double());
    // Adding zero makes the two zeros one.
    return std::bit_cast<int64_t>(std::isnan(value) ? NAN : value + 0.0);
  }

  Tensor keys_;
  bool counts_from_zero_;  // As the codes of categories do. Each key is then its own position.
  std::unordered_map<std::string_view, int64_t> texts_;
  std::unordered_map<int64_t, int64_t> numbers_;
};

void copy_element(const Tensor& source, int64_t from, Tensor& target, int64_t to) {
  const size_t size = element_size(target.type());
  std::copy_n(raw_elements<std::byte>(source) + from * size, size, mutable_raw_elements<std::byte>(target) + to * size);
}

Tensor default_value(const Attributes& attributes, DataType type) {
  if (attributes.has("default_tensor")) return attributes.tensor("default_tensor");
  if (type == DataType::kString) return Tensor::scalar(attributes.text("default_string", "_Unused"));
  return converted(is_float(type) ? Tensor::scalar(attributes.real("default_float", -0.0F))
                                  : Tensor::scalar(attributes.integer("default_int64", -1)),
                   type);
}

struct Translation {
  Translation(const Attributes& attributes, Tensor keys, Tensor given_values)
      : index(std::move(keys)), values(std::move(given_values)) {
    check(values.size() == index.keys().size(), "there are {} values for {} keys", values.size(), index.keys().size());
    fallback = default_value(attributes, values.type());
    check(fallback.size() == 1 && fallback.type() == values.type(), "the default must be one value of type {}",
          values.type());
  }

  void apply(KernelContext& context) const {
    const Tensor& x = context.input(0);
    dispatch_by_size(element_size(values.type()), [&]<class T> {
      T* const y = mutable_raw_elements<T>(context.output());
      context.threads().for_ranges(x.size(), items_per_task(kStepsOfALookup), [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t position = index.find(x, i);
          y[i] = position == kNoSource ? *raw_elements<T>(fallback) : raw_elements<T>(values)[position];
        }
      });
    });
  }

  KeyIndex index;
  Tensor values;
  Tensor fallback;
};

struct LabelEncoder {
  explicit LabelEncoder(const Attributes& attributes)
      : translation(attributes,
                    list_attribute(attributes, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}),
                    list_attribute(attributes, {"values_tensor", "values_strings", "values_int64s", "values_floats"})) {
  }

  const Translation& from(DataType /*type*/) const { return translation; }

  Translation translation;
};

struct CategoryMapper {
  explicit CategoryMapper(const Attributes& attributes)
      : to_number(attributes, list_attribute(attributes, {"cats_strings"}),
                  list_attribute(attributes, {"cats_int64s"})),
        to_text(attributes, to_number.values, to_number.index.keys()) {}

  const Translation& from(DataType type) const { return type == DataType::kString ? to_number : to_text; }

  Translation to_number;
  Translation to_text;
};

template <class Encoder>
void translation_rule(ShapeContext& context) {
  const Translation& translation = context.prepared<Encoder>().from(context.type(0));
  if (context.type(0) != DataType::kUndefined) context.set_type(0, translation.values.type());
  require_type(context, 0, {translation.index.keys().type()});
  same_shape_rule(context);
}

template <class Encoder>
void translation_kernel(KernelContext& context) {
  context.prepared<Encoder>().from(context.input(0).type()).apply(context);
}

std::shared_ptr<const void> prepare_vocabulary(const Attributes& attributes) {
  return std::make_shared<KeyIndex>(
      list_attribute(attributes, {"cats_strings", "cats_int64s", "string_vocabulary", "int64_vocabulary"}));
}

void one_hot_rule(ShapeContext& context) {
  const auto& index = context.prepared<KeyIndex>();
  context.set_type(0, DataType::kFloat32);
  require_class(context, 0, index.holds_text() ? kStrings : kNumbers);
  context.output().shape.emplace(context.shape(0)).push_back(index.keys().size());
}

void one_hot_kernel(KernelContext& context) {
  const auto& index = context.prepared<KeyIndex>();
  const bool allows_unknown = context.attributes().flag("zeros", true);
  const std::span<float> y = context.output().mutable_values<float>();
  const Tensor& x = context.input(0);
  const int64_t width = index.keys().size();
  const int64_t block = ceil_div(1024, width);  // Its ones are set while its zeros are in the cache.
  for_each_item(context, ceil_div(x.size(), block), block * width, [&](int64_t item, int /*worker*/) {
    const int64_t end = std::min((item + 1) * block, x.size());
    std::fill(y.data() + item * block * width, y.data() + end * width, 0.0F);
    for (int64_t i = item * block; i < end; ++i) {
      const int64_t position = index.find(x, i);
      check(position != kNoSource || allows_unknown, "element {} is in none of the categories", i);
      if (position != kNoSource) y[i * width + position] = 1;
    }
  });
}

void dict_vectorizer_rule(ShapeContext& context) {
  context.set_shape(0, {1, context.prepared<KeyIndex>().keys().size()});
}

void dict_vectorizer_kernel(KernelContext& context) {
  const auto& index = context.prepared<KeyIndex>();
  const Tensor keys = context.input_value(0).map_keys().contiguous();
  const Tensor values = context.input_value(0).map_values().contiguous();
  Tensor y = Tensor::zeros(values.type(), {1, index.keys().size()});
  for (int64_t i = 0; i < keys.size(); ++i) {
    if (const int64_t position = index.find(keys, i); position != kNoSource) copy_element(values, i, y, position);
  }
  TensorInternals::own_strings(y);
  context.set_output(0, std::move(y));
}

DataType cast_target(const Attributes& attributes) {
  return std::array{DataType::kFloat32, DataType::kString,
                    DataType::kInt64}[attributes.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})];
}

void cast_map_rule(ShapeContext& context) {
  context.output() = {.type = cast_target(context.attributes()), .shape = Dims{1, Dim()}};
}

void cast_map_kernel(KernelContext& context) {
  const Attributes& attributes = context.attributes();
  const SmallVector<int64_t> keys = to_ints(context.input_value(0).map_keys());
  Tensor values = Tensor::empty(cast_target(attributes), {std::ssize(keys)});
  cast(context, context.input_value(0).map_values().contiguous(), values);
  const bool by_key = attributes.choice("map_form", {"DENSE", "SPARSE"}) == 1;
  Tensor y = context.new_tensor(values.type(), {1, by_key ? count_attribute(attributes, "max_map", 1) : values.size()});
  fill(y);
  if (y.type() == DataType::kString) std::ranges::fill(y.mutable_values<std::string_view>(), "0");
  SmallVector<int64_t> sorted = keys;
  std::ranges::sort(sorted);
  for (int64_t i = 0; i < values.size(); ++i) {
    const int64_t position = by_key ? keys[i] : std::ranges::lower_bound(sorted, keys[i]) - sorted.begin();
    check(position >= 0, "the key {} is not a position", position);
    if (position < y.size()) copy_element(values, i, y, position);
  }
  TensorInternals::own_strings(y);
  context.set_output(0, std::move(y));
}

std::shared_ptr<const void> prepare_labels(const Attributes& attributes) {
  return std::make_shared<Tensor>(class_labels(attributes));
}

void zip_map_rule(ShapeContext& context) {
  context.output() = {
      .kind = ValueKind::kSequenceOfMaps, .type = DataType::kFloat32, .key_type = context.prepared<Tensor>().type()};
}

void zip_map_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  // The maps go to the caller, who must not be able to change the labels.
  const Tensor labels = context.prepared<Tensor>().clone();
  check((x.rank() == 1 || x.rank() == 2) && x.dim(-1) == labels.size(), "scores of shape {} do not fit {} labels",
        x.shape(), labels.size());
  const Tensor scores = x.clone();
  std::vector<Value> maps;
  maps.reserve(x.size() / labels.size());
  for (int64_t first = 0; first < x.size(); first += labels.size()) {
    maps.push_back(
        Value::map(labels, TensorInternals::view(scores, labels.shape(), {1}, first * int64_t{sizeof(float)})));
  }
  context.set_output(0, Value::sequence(std::move(maps)));
}

}  // namespace

void add_encoder_ops(Registry& registry) {
  registry.add({.domain = kMlDomain,
                .name = "CastMap",
                .attributes = "cast_to map_form max_map",
                .shape_rule = cast_map_rule,
                .kernel = cast_map_kernel,
                .traits = kDynamic});
  registry.add({.domain = kMlDomain,
                .name = "CategoryMapper",
                .attributes = "cats_int64s cats_strings default_int64 default_string",
                .shape_rule = translation_rule<CategoryMapper>,
                .kernel = translation_kernel<CategoryMapper>,
                .traits = kElementwise,
                .prepare = prepare_as<CategoryMapper>});
  registry.add({.domain = kMlDomain,
                .name = "DictVectorizer",
                .attributes = "int64_vocabulary string_vocabulary",
                .shape_rule = dict_vectorizer_rule,
                .kernel = dict_vectorizer_kernel,
                .traits = kDynamic,
                .prepare = prepare_vocabulary});
  registry.add({.domain = kMlDomain,
                .name = "LabelEncoder",
                .attributes = "default_float default_int64 default_string default_tensor keys_floats keys_int64s "
                              "keys_strings keys_tensor values_floats values_int64s values_strings values_tensor",
                .shape_rule = translation_rule<LabelEncoder>,
                .kernel = translation_kernel<LabelEncoder>,
                .traits = kElementwise,
                .prepare = prepare_as<LabelEncoder>});
  registry.add({.domain = kMlDomain,
                .name = "OneHotEncoder",
                .attributes = "cats_int64s cats_strings zeros",
                .shape_rule = one_hot_rule,
                .kernel = one_hot_kernel,
                .traits = kPerSample,
                .prepare = prepare_vocabulary});
  registry.add({.domain = kMlDomain,
                .name = "ZipMap",
                .attributes = "classlabels_int64s classlabels_strings",
                .shape_rule = zip_map_rule,
                .kernel = zip_map_kernel,
                .traits = kDynamic | kOwnsResults,
                .prepare = prepare_labels});
}

}  // namespace ferrule
