#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/value_info.h"

namespace ferrule {

class Graph;

struct Attribute {
  using Content = std::variant<int64_t, float, std::string, Tensor, std::shared_ptr<Graph>, ValueInfo,
                               std::vector<int64_t>, std::vector<float>, std::vector<std::string>>;

  Attribute(std::string_view name, Content content);
  template <std::integral T>
  Attribute(std::string_view name, T number) : Attribute(name, Content(static_cast<int64_t>(number))) {}
  Attribute(std::string_view name, const Shape& numbers);
  // Defined once, because the variant's own are large.
  Attribute(const Attribute&);
  Attribute(Attribute&&) noexcept;
  Attribute& operator=(const Attribute&);
  Attribute& operator=(Attribute&&) noexcept;
  ~Attribute();

  std::string name;
  Content content;
};

class Attributes;

/// Fills a struct of typed attributes, whose `read` calls this for each of its fields. A field whose attribute is
/// absent keeps its default.
class AttributeReader {
 public:
  explicit AttributeReader(const Attributes& attributes) : attributes_(&attributes) {}
  /// This one reads nothing, and only lists the names that it is asked for.
  explicit AttributeReader(std::vector<std::string_view>& names);

  void operator()(std::string_view name, int64_t& field);
  void operator()(std::string_view name, std::optional<int64_t>& field);
  void operator()(std::string_view name, bool& field);
  void operator()(std::string_view name, float& field);
  void operator()(std::string_view name, DataType& field);
  /// The span points into the attributes.
  void operator()(std::string_view name, std::span<const int64_t>& field);
  /// A text, as the enumerator at its position among `choices`.
  template <class Enum>
  void operator()(std::string_view name, Enum& field, std::initializer_list<std::string_view> choices) {
    field = static_cast<Enum>(choice(name, static_cast<int>(field), choices));
  }
  void required(std::string_view name, int64_t& field);
  /// An integer of at least 1. It is required unless its default is one.
  void count(std::string_view name, int64_t& field);
  /// For an attribute that is allowed, and changes nothing here.
  void ignore(std::string_view name) { note(name); }

 private:
  void note(std::string_view name);
  int choice(std::string_view name, int fallback, std::initializer_list<std::string_view> choices);

  const Attributes* attributes_;
  std::vector<std::string_view>* names_ = nullptr;
};

/// The attributes of a node. Reading never allocates. A getter throws if the attribute has another type, or if it is
/// absent and there is no fallback. Absent lists are empty.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> items) : items_(items) {}

  /// As one of the structs of ops/typed_attributes.h. Only an operator's own definition reads attributes by name.
  template <class Typed>
  Typed as() const {
    Typed typed;
    AttributeReader reader(*this);
    typed.read(reader);
    return typed;
  }

  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }

  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  float real(std::string_view name) const;
  float real(std::string_view name, float fallback) const;
  std::string_view text(std::string_view name) const;
  std::string_view text(std::string_view name, std::string_view fallback) const;
  /// An integer that numbers an element type. 0 also gives the fallback.
  DataType data_type(std::string_view name, DataType fallback) const;
  const Tensor& tensor(std::string_view name) const;
  Graph& graph(std::string_view name) const;
  const ValueInfo& value_info(std::string_view name) const;
  std::span<const int64_t> integers(std::string_view name) const;
  std::span<const float> reals(std::string_view name) const;
  std::span<const std::string> texts(std::string_view name) const;
  /// The position in `choices` of a text attribute. The first choice is the default.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices) const;

  /// Adds the attribute, or replaces the one of its name.
  void set(Attribute attribute);
  void erase(std::string_view name);

  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }
  auto begin() { return items_.begin(); }
  auto end() { return items_.end(); }
  size_t size() const { return items_.size(); }

 private:
  std::vector<Attribute> items_;
};

}  // namespace ferrule
