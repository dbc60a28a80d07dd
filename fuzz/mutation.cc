#include <algorithm>
#include <cstring>
#include <limits>
#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <vector>

#include "models.h"
#include "ops/registry.h"

namespace ferrule::fuzz {
namespace {

using protozero::pbf_wire_type;

// The encoded fields, or none if the bytes are not a message.
std::vector<std::string> fields_of(std::string_view message) {
  std::vector<std::string> fields;
  try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
      reader.skip();
      fields.emplace_back(message.substr(0, message.size() - reader.length()));
      message.remove_prefix(fields.back().size());
    }
  } catch (const protozero::exception&) {
    fields.clear();
  }
  return fields;
}

int64_t awkward_integer(int64_t old, std::minstd_rand& random) {
  constexpr int64_t kEdges[] = {INT32_MAX, int64_t{1} << 32, int64_t{1} << 62, INT64_MAX, INT64_MIN, INT32_MIN, 40'000};
  switch (random() % 4) {
    case 0: return kEdges[random() % std::size(kEdges)];
    case 1: return static_cast<int64_t>(random() % 30);
    case 2: return static_cast<int64_t>(random() % 7) - 3;
    default: return static_cast<int64_t>(static_cast<uint64_t>(old) + random() % 5 - 2);
  }
}

float awkward_float(std::minstd_rand& random) {
  using Limits = std::numeric_limits<float>;
  constexpr float kEdges[] = {0, -1, 1e-30F, 3e9F, 1e19F, Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()};
  return kEdges[random() % std::size(kEdges)];
}

template <class T, class Change>
void change_element(std::string& bytes, std::minstd_rand& random, Change change) {
  char* const place = &bytes[random() % (bytes.size() / sizeof(T)) * sizeof(T)];
  T element{};
  std::memcpy(&element, place, sizeof(T));
  element = change(element);
  std::memcpy(place, &element, sizeof(T));
}

// A name, or the elements of a tensor.
std::string mutated_bytes(std::string bytes, std::minstd_rand& random) {
  static const std::vector<const OpDef*> operators = Registry::instance().all();
  if (std::ranges::find(operators, bytes, &OpDef::name) != operators.end())
    return std::string(operators[random() % operators.size()]->name);
  const bool keeps_size = !bytes.empty() && random() % 4 != 0;
  if (keeps_size && bytes.size() % sizeof(int64_t) == 0 && random() % 3 != 0) {
    change_element<int64_t>(bytes, random, [&](int64_t old) { return awkward_integer(old, random); });
  } else if (keeps_size && bytes.size() % sizeof(float) == 0) {
    change_element<float>(bytes, random, [&](float) { return awkward_float(random); });
  } else {
    const size_t size = bytes.size();
    bytes.resize(size + 32);
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  }
  return bytes;
}

std::string mutated_field(const std::string& field, std::minstd_rand& random) {
  protozero::pbf_reader reader(field);
  reader.next();
  std::string result;
  protozero::pbf_writer writer(result);
  if (reader.wire_type() == pbf_wire_type::varint) {
    writer.add_int64(reader.tag(), awkward_integer(reader.get_int64(), random));
  } else if (reader.wire_type() == pbf_wire_type::length_delimited) {
    writer.add_bytes(reader.tag(), mutated(reader.get_bytes(), random));
  } else {
    writer.add_float(reader.tag(), awkward_float(random));
  }
  return result;
}

// Longer fields are likelier, but not by so much that weights would take all the changes.
size_t choose(const std::vector<std::string>& fields, std::minstd_rand& random) {
  std::vector<double> weights;
  weights.reserve(fields.size());
  for (const std::string& field : fields) weights.push_back(std::sqrt(static_cast<double>(field.size())));
  return std::discrete_distribution<size_t>(weights.begin(), weights.end())(random);
}

}  // namespace

std::string mutated(std::string_view message, std::minstd_rand& random) {
  std::vector<std::string> fields = fields_of(message);
  if (fields.empty() || random() % 64 == 0) return mutated_bytes(std::string(message), random);
  std::string& field = fields[choose(fields, random)];
  std::string& other = fields[random() % fields.size()];
  switch (random() % 24) {
    case 0:
    case 1: other.clear(); break;
    case 2: field += other; break;
    case 3: field.swap(other); break;
    default: field = mutated_field(field, random);
  }
  std::string result;
  for (const std::string& each : fields) result += each;
  return result;
}

}  // namespace ferrule::fuzz
