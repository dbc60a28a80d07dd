#include "graph/attributes.h"

#include <algorithm>
#include <array>

#include "core/data_type.h"

namespace ferrule {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<Attribute::Content>> kContentNames{
    "an integer",         "a float",          "a string",         "a tensor", "a graph", "a type",
    "a list of integers", "a list of floats", "a list of strings"};

template <class T>
const T* lookup(const Attributes& attributes, std::string_view name) {
  const Attribute* attribute = attributes.find(name);
  if (attribute == nullptr) return nullptr;
  if (const T* content = std::get_if<T>(&attribute->content)) return content;
  fail(ErrorCode::kInvalidModel, "attribute '{}' must be {}, but it is {}", name,
       kContentNames[Attribute::Content(T()).index()], kContentNames[attribute->content.index()]);
}

template <class T>
const T& required(const Attributes& attributes, std::string_view name) {
  if (const T* content = lookup<T>(attributes, name)) return *content;
  fail(ErrorCode::kInvalidModel, "attribute '{}' is missing", name);
}

template <class T>
std::span<const T> list(const Attributes& attributes, std::string_view name) {
  const auto* content = lookup<std::vector<T>>(attributes, name);
  return content ? std::span(*content) : std::span<const T>();
}

}  // namespace

Attribute::Attribute(std::string_view name, Content content) : name(name), content(std::move(content)) {}
Attribute::Attribute(std::string_view name, const Shape& numbers)
    : name(name), content(std::vector<int64_t>(numbers.begin(), numbers.end())) {}
Attribute::Attribute(const Attribute&) = default;
Attribute::Attribute(Attribute&&) noexcept = default;
Attribute& Attribute::operator=(const Attribute&) = default;
Attribute& Attribute::operator=(Attribute&&) noexcept = default;
Attribute::~Attribute() = default;

AttributeReader::AttributeReader(std::vector<std::string_view>& names) : names_(&names) {
  static const Attributes& kNone = *new Attributes;
  attributes_ = &kNone;
}

void AttributeReader::note(std::string_view name) {
  if (names_) names_->push_back(name);
}

void AttributeReader::operator()(std::string_view name, int64_t& field) {
  note(name);
  field = attributes_->integer(name, field);
}

void AttributeReader::operator()(std::string_view name, std::optional<int64_t>& field) {
  note(name);
  if (attributes_->has(name)) field = attributes_->integer(name);
}

void AttributeReader::operator()(std::string_view name, bool& field) {
  note(name);
  field = attributes_->flag(name, field);
}

void AttributeReader::operator()(std::string_view name, float& field) {
  note(name);
  field = attributes_->real(name, field);
}

void AttributeReader::operator()(std::string_view name, DataType& field) {
  note(name);
  field = attributes_->data_type(name, field);
}

void AttributeReader::operator()(std::string_view name, std::span<const int64_t>& field) {
  note(name);
  field = attributes_->integers(name);
}

void AttributeReader::required(std::string_view name, int64_t& field) {
  if (names_) return note(name);
  field = attributes_->integer(name);
}

void AttributeReader::count(std::string_view name, int64_t& field) {
  if (names_) return note(name);
  field < 1 ? required(name, field) : (*this)(name, field);
  if (field < 1 || field > INT32_MAX) fail(ErrorCode::kInvalidModel, "attribute '{}' is out of range: {}", name, field);
}

// Some exporters write an empty text for the default.
int AttributeReader::choice(std::string_view name, int fallback, std::initializer_list<std::string_view> choices) {
  note(name);
  return attributes_->text(name, "").empty() ? fallback : attributes_->choice(name, choices);
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(items_, name, &Attribute::name);
  return found == items_.end() ? nullptr : &*found;
}

int64_t Attributes::integer(std::string_view name) const { return required<int64_t>(*this, name); }

int64_t Attributes::integer(std::string_view name, int64_t fallback) const {
  const auto* content = lookup<int64_t>(*this, name);
  return content ? *content : fallback;
}

float Attributes::real(std::string_view name) const { return required<float>(*this, name); }

float Attributes::real(std::string_view name, float fallback) const {
  const auto* content = lookup<float>(*this, name);
  return content ? *content : fallback;
}

std::string_view Attributes::text(std::string_view name) const { return required<std::string>(*this, name); }

std::string_view Attributes::text(std::string_view name, std::string_view fallback) const {
  const auto* content = lookup<std::string>(*this, name);
  return content ? std::string_view(*content) : fallback;
}

DataType Attributes::data_type(std::string_view name, DataType fallback) const {
  const int64_t code = integer(name, 0);
  return code == 0 ? fallback : data_type_from_code(code);
}

const Tensor& Attributes::tensor(std::string_view name) const { return required<Tensor>(*this, name); }

Graph& Attributes::graph(std::string_view name) const { return *required<std::shared_ptr<Graph>>(*this, name); }

const ValueInfo& Attributes::value_info(std::string_view name) const { return required<ValueInfo>(*this, name); }

std::span<const int64_t> Attributes::integers(std::string_view name) const { return list<int64_t>(*this, name); }

std::span<const float> Attributes::reals(std::string_view name) const { return list<float>(*this, name); }

std::span<const std::string> Attributes::texts(std::string_view name) const { return list<std::string>(*this, name); }

int Attributes::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string_view chosen = text(name, *choices.begin());
  const auto* const found = std::ranges::find(choices, chosen);
  if (found == choices.end()) {
    fail(ErrorCode::kInvalidModel, "attribute '{}' is '{}', but must be one of: {}", name, chosen, join(choices, ", "));
  }
  return static_cast<int>(found - choices.begin());
}

void Attributes::set(Attribute attribute) {
  erase(attribute.name);
  items_.push_back(std::move(attribute));
}

void Attributes::erase(std::string_view name) {
  const auto found = std::ranges::find(items_, name, &Attribute::name);
  if (found != items_.end()) items_.erase(found);
}

}  // namespace ferrule
