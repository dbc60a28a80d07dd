#include "ferrule/saving.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/data_type.h"
#include "core/os/paths.h"
#include "io/json.h"
#include "io/safetensors.h"
#include "train/dispatch.h"
#include "train/names.h"
#include "train/random.h"

namespace ferrule {

using train::bare;
using train::is_defined;

namespace {

// A later release that changes either format raises this, and still reads the earlier ones.
constexpr int kFormatVersion = 1;
constexpr const char* kVersionKey = "ferrule_format";
// The model's tensors have no prefix, so that other libraries load them as they are.
constexpr std::string_view kOwnPrefix = "ferrule/";
constexpr std::string_view kOptimizerPrefix = "ferrule/optimizer/";
constexpr std::string_view kLoaderPrefix = "ferrule/loader/";
constexpr std::string_view kRandomPrefix = "ferrule/random/";

template <class Read>
auto reading(const std::filesystem::path& path, const Read& read) {
  const FileContents contents = InputFile(path).contents();
  try {
    return read(contents.bytes);
  } catch (...) {
    rethrow_with_context(format_text("cannot load '{}'", path_text(path)));
  }
}

void require_known_version(std::string_view version) {
  if (version != std::to_string(kFormatVersion))
    fail(ErrorCode::kUnsupported, "its format {} is of a later release of Ferrule", version);
}

Json flat_values(const Tensor& tensor) {
  return is_defined(tensor) ? value_to_json(bare(tensor).to(Device()).reshaped({tensor.size()})) : Json();
}

DataType type_named(const std::string& name) {
  for (int code = 1; code <= static_cast<int>(DataType::kFloat6E3M2); ++code) {
    if (to_string(static_cast<DataType>(code)) == name) return static_cast<DataType>(code);
  }
  fail(ErrorCode::kInvalidArgument, "there is no element type '{}'", name);
}

Device saved_device(const std::string& name) {
  try {
    return Device(name);
  } catch (...) {
    rethrow_with_context("give the device to load it onto, since its own is absent");
  }
}

Tensor tensor_from(const Json& json, std::optional<Device> chosen) {
  const auto field = [&](const char* key, bool (Json::*has_form)() const noexcept) -> const Json& {
    check(json.contains(key) && (json[key].*has_form)(),
          "it is not a saved tensor: '{}' is missing or has the wrong form", key);
    return json[key];
  };
  require_known_version(format_text("{}", field(kVersionKey, &Json::is_number).get<double>()));
  const DataType type = type_named(field("dtype", &Json::is_string).get<std::string>());
  const Tensor sizes = value_from_json(field("shape", &Json::is_array), {.type = DataType::kInt64}).tensor();
  const Device device = chosen ? *chosen : saved_device(field("device", &Json::is_string).get<std::string>());
  const auto elements = [&](const char* key) {
    const Tensor flat = value_from_json(field(key, &Json::is_array), {.type = type}).tensor();
    return flat.reshaped(sizes.values<int64_t>()).to(device);
  };
  Tensor tensor = elements("values");
  if (json.contains("grad") && !json["grad"].is_null()) tensor.set_requires_grad().set_grad(elements("grad"));
  return tensor.set_requires_grad(field("requires_grad", &Json::is_boolean).get<bool>());
}

void add_part(NamedTensors& all, std::string_view prefix, const NamedTensors& part) {
  for (const auto& [name, tensor] : part) all.emplace_back(std::string(prefix) + name, bare(tensor));
}

NamedTensors joined(const TrainingState& state, const Tensor& random) {
  NamedTensors all;
  add_part(all, "", state.model);
  add_part(all, kOptimizerPrefix, state.optimizer);
  add_part(all, kLoaderPrefix, state.loader);
  if (is_defined(random)) add_part(all, kRandomPrefix, {{"state", random}});
  return all;
}

bool can_overwrite(const Tensor& target, const Tensor& source) {
  const auto both = [&](bool (*is_of_kind)(DataType)) {
    return is_of_kind(target.type()) && is_of_kind(source.type());
  };
  const auto is_whole = [](DataType type) { return is_integer(type) || type == DataType::kBool; };
  const bool are_alike = source.type() == target.type() ? is_defined(target) && target.type() != DataType::kString
                                                        : both(is_float) || both(is_whole);
  return are_alike && source.shape() == target.shape() && target.is_contiguous();
}

void write(const Safetensors& contents, const std::filesystem::path& path) {
  OutputFile file(path);
  write_safetensors(contents, file);
  file.commit();
}

}  // namespace

void save_json(const Tensor& tensor, const std::filesystem::path& path) {
  check(is_defined(tensor), "the tensor is undefined");
  const Json json{{kVersionKey, kFormatVersion},
                  {"dtype", to_string(tensor.type())},
                  {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                  {"device", tensor.device().name()},
                  {"requires_grad", tensor.requires_grad()},
                  {"values", flat_values(tensor)},
                  {"grad", flat_values(tensor.grad())}};
  write_file(path, format_json(json) + "\n");
}

Tensor load_json(const std::filesystem::path& path, std::optional<Device> device) {
  return reading(path, [&](std::string_view bytes) { return tensor_from(parse_json(bytes), device); });
}

void save_safetensors(const NamedTensors& tensors, const std::filesystem::path& path) {
  write({joined({tensors}, {})}, path);
}

NamedTensors load_safetensors(const std::filesystem::path& path) { return reading(path, parse_safetensors).tensors; }

void load_state_dict(const NamedTensors& targets, const NamedTensors& sources) {
  const std::map<std::string, Tensor> by_name(sources.begin(), sources.end());
  std::map<std::string, Tensor> unused = by_name;
  std::vector<std::string> missing;
  for (const auto& [name, target] : targets) {
    const auto found = by_name.find(name);
    if (found == by_name.end()) {
      missing.push_back(name);
      continue;
    }
    const Tensor& source = found->second;
    check(can_overwrite(target, source), "'{}' is {}{}, but {}{} is given for it", name, target.type(), target.shape(),
          source.type(), source.shape());
    unused.erase(name);
  }
  std::vector<std::string> unexpected;
  unexpected.reserve(unused.size());
  for (const auto& entry : unused) unexpected.push_back(entry.first);
  check(missing.empty() && unexpected.empty(), "the names differ; missing: {}; unexpected: {}",
        train::list_names(missing), train::list_names(unexpected));
  for (const auto& [name, target] : targets) assign(target, by_name.at(name));
}

void save_checkpoint(const std::filesystem::path& path, const TrainingState& state) {
  write({joined(state, train::random_state()), {{kVersionKey, std::to_string(kFormatVersion)}}}, path);
}

void load_checkpoint(const std::filesystem::path& path, const TrainingState& state) {
  reading(path, [&](std::string_view bytes) {
    Safetensors saved = parse_safetensors(bytes);
    if (saved.metadata.contains(kVersionKey)) require_known_version(saved.metadata[kVersionKey]);
    std::erase_if(saved.tensors, [&](const auto& named) {
      if (named.first.starts_with(kLoaderPrefix)) return state.loader.empty();
      return named.first.starts_with(kOwnPrefix) ? state.optimizer.empty() : state.model.empty();
    });
    const Tensor random = state.optimizer.empty() ? Tensor() : train::random_state();
    load_state_dict(joined(state, random), saved.tensors);
    if (is_defined(random)) train::set_random_state(random);
  });
}

}  // namespace ferrule
