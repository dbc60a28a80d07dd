// Removes work that is done twice, or for nothing.
#include <algorithm>
#include <unordered_map>

#include "core/cancellation.h"
#include "core/tensor_internals.h"
#include "ops/op_def.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// Exports repeat the same few axes and scalars for each node that needs them.
constexpr size_t kMostBytesToCompare = 64;

// Bytes that are equal exactly when two nodes compute the same.
class Signature {
 public:
  void add(std::string_view bytes) {
    add_number(bytes.size());
    text_ += bytes;
  }
  template <class T>
  void add_number(T number) {
    text_.append(reinterpret_cast<const char*>(&number), sizeof(number));
  }
  template <class Range>
  void add_numbers(const Range& numbers) {
    add({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(*numbers.data())});
  }
  bool add_tensor(const Tensor& tensor) {
    if (tensor.byte_size() > kMostBytesToCompare || tensor.type() == DataType::kString) return false;
    add_number(tensor.type());
    add_numbers(tensor.shape());
    add({raw_elements<char>(tensor), tensor.byte_size()});
    return true;
  }
  bool add_attribute(const Attribute& attribute) {
    add(attribute.name);
    add_number(attribute.content.index());
    return std::visit(
        [&]<class T>(const T& content) {
          if constexpr (std::is_arithmetic_v<T>) {
            add_number(content);
          } else if constexpr (std::is_same_v<T, Tensor>) {
            return add_tensor(content);
          } else if constexpr (requires { requires std::is_arithmetic_v<typename T::value_type>; }) {
            add_numbers(content);
          } else {
            return false;
          }
          return true;
        },
        attribute.content);
  }

  std::string text() && { return std::move(text_); }

 private:
  std::string text_;
};

std::optional<std::string> signature_of(const Node& node) {
  if (node.def->has(kRandom)) return std::nullopt;
  Signature signature;
  signature.add_number(reinterpret_cast<uintptr_t>(node.def));
  signature.add_number(node.inputs().size());
  for (const Edge* edge : node.inputs()) {
    const bool by_value = edge && edge->value() && signature.add_tensor(*edge->value());
    if (!by_value) signature.add_number(DataType::kUndefined);
    if (!by_value) signature.add_number(edge ? edge->id() : -1);
  }
  signature.add_number(node.outputs().size());
  for (const Edge* edge : node.outputs()) signature.add_number(edge != nullptr);
  for (const Attribute& attribute : node.attributes) {
    if (!signature.add_attribute(attribute)) return std::nullopt;
  }
  return std::move(signature).text();
}

bool keeps_shape(const Node& node) {
  const std::optional<Dims>& before = node.input(0)->info.shape;
  return before && before == node.output()->info.shape;
}

}  // namespace

Edge* remove_no_op(const GraphBuilder& /*build*/, const Node& node) {
  Edge* const input = node.input(0);
  bool does_nothing = false;
  if (node.is("Cast")) {
    // A cast that saturates changes the infinities of an 8-bit float.
    does_nothing = input->info.type == node.output()->info.type && input->info.type != DataType::kFloat8E5M2;
  } else if (node.is("Dropout")) {
    const Edge* const training = node.input(2);
    does_nothing = !training || (training->value() && training->info.type == DataType::kBool &&
                                 std::ranges::count(training->value()->values<bool>(), true) == 0);
  } else if (node.is("Transpose")) {
    does_nothing = node.attributes.has("perm") && input->info.shape &&
                   std::ranges::is_sorted(node.attributes.as<TransposeAttributes>().order);
  } else if (node.is("Reshape") || node.is("Expand")) {
    // Symbols cannot show this: a size of 0 has a meaning of its own in Reshape.
    does_nothing = keeps_shape(node) && input->info.static_shape() && node.input(1)->constant();
  } else if (node.is("Concat")) {
    does_nothing = node.inputs().size() == 1;
  }
  return does_nothing ? input : nullptr;
}

bool merge_duplicates(Graph& graph) {
  std::unordered_map<std::string, const Node*> first_with;
  bool changed = false;
  for (const Node& node : graph.nodes()) {
    check_cancellation();
    std::optional<std::string> signature = signature_of(node);
    if (!signature) continue;
    const auto [entry, is_first] = first_with.try_emplace(*std::move(signature), &node);
    for (size_t i = 0; !is_first && i < node.outputs().size(); ++i) {
      if (node.output(i)) graph.replace_uses(node.output(i), entry->second->output(i));
      changed = true;
    }
  }
  graph.remove_unused();
  return changed;
}

void omit_unused_outputs(Graph& graph) {
  for (Node& node : graph.nodes()) {
    if (node.def->outputs.most == Arity::kAny) continue;
    for (auto i = static_cast<size_t>(node.def->outputs.least); i < node.outputs().size(); ++i) {
      if (node.output(i) && !node.output(i)->is_used()) graph.omit_output(node, i);
    }
  }
}

}  // namespace ferrule
