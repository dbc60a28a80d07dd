#include "onnx/reader.h"

#include "io/mistaken_files.h"
#include "onnx/attribute_reader.h"
#include "onnx/importer.h"
#include "onnx/wire.h"

namespace ferrule::onnx {

void refuse_other_formats(std::string_view bytes) {
  if (const auto explanation = explain_mistaken_model(bytes)) fail(ErrorCode::kInvalidModel, "{}", *explanation);
}

namespace {

ModelProto parse_or_explain(std::string_view bytes) {
  try {
    return parse_model(bytes);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidModel) throw;
    refuse_other_formats(bytes);
    fail(error.code(), "{}; download or copy it again", error.what());
  }
}

void warn_of_newer_opsets(const Opsets& opsets, const Logger& logger) {
  for (const auto& [domain, newest] : {std::pair{std::string_view(), kNewestOpset}, {kMlDomain, kNewestMlOpset}}) {
    const auto found = opsets.find(domain);
    if (found == opsets.end() || found->second <= newest) continue;
    logger.log(Severity::kWarning,
               format_text("the model uses opset {} of {}; its operators are run as opset {} defines them",
                           found->second, domain.empty() ? "ai.onnx" : domain, newest));
  }
}

}  // namespace

void rethrow_as_unreadable(std::string_view description) {
  try {
    throw;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInvalidModel || error.code() == ErrorCode::kInvalidArgument) {
      fail(ErrorCode::kInvalidModel, "{} is not a valid ONNX model: {}", description, error.what());
    }
    rethrow_with_context(format_text("cannot load {}", description));
  } catch (...) {
    rethrow_with_context(format_text("cannot load {}", description));
  }
}

Model read_model(ByteSource& source, const Logger& logger, const ImportOptions& options) {
  try {
    const ModelProto proto = parse_or_explain(source.bytes());
    warn_of_newer_opsets(proto.opsets, logger);
    if (options.external_files) source.use_files_in_memory(*options.external_files);
    Model model = import_model(proto, source, options, logger);
    source.finish_parsing();
    return model;
  } catch (...) {
    rethrow_as_unreadable(source.description());
  }
}

Model read_model(const std::filesystem::path& path, const Logger& logger) {
  ByteSource source(path);
  return read_model(source, logger);
}

Model read_model(std::span<const std::byte> bytes, const Logger& logger) {
  ByteSource source(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  return read_model(source, logger);
}

std::set<std::string, std::less<>> initializer_names(std::string_view bytes) {
  std::set<std::string, std::less<>> names;
  for (const Encoded tensor : parse_model(bytes).graph.initializers) {
    for (Fields field(tensor); field.next();) {
      if (field.number() == TensorField::kName) names.emplace(field.bytes());
    }
  }
  return names;
}

std::map<std::string, int> count_operators(std::string_view bytes) {
  ModelProto proto = parse_model(bytes);
  std::vector<std::vector<NodeProto>> pending{std::move(proto.graph.nodes)};
  for (FunctionProto& function : proto.functions) pending.push_back(std::move(function.nodes));
  std::map<std::string, int> counts;
  while (!pending.empty()) {
    const std::vector<NodeProto> nodes = std::move(pending.back());
    pending.pop_back();
    for (const NodeProto& node : nodes) {
      ++counts[format_text("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type)];
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.type == AttributeType::kGraph) pending.push_back(read_graph_attribute(attribute).nodes);
      }
    }
  }
  return counts;
}

}  // namespace ferrule::onnx
