// The ways of loading a model.
#include <cstdio>
#include <cstdlib>
#include <istream>

#include "core/printable.h"
#include "engine_file/engine_reader.h"
#include "ferrule/session_builder.h"
#include "ferrule/version.h"
#include "network/network_state.h"
#include "onnx/stream_reader.h"

namespace ferrule {
namespace {

// For those who switch from ONNX Runtime. It passes the logger by, since programs often silence that.
void announce(std::string_view model) {
  const char* const wish = std::getenv("FERRULE_ANNOUNCE");
  if (wish == nullptr || std::string_view(wish).empty() || std::string_view(wish) == "0") return;
  std::fputs(format_text("ferrule: Ferrule {} runs {}\n", version(), printable(model)).c_str(), stderr);
}

Engine compile_file(ModelFile file, onnx::ByteSource& source, const Options& options) {
  source.release_bytes();  // A mapping would take as much address space again as the packed weights.
  const Options completed = file.completed(options);
  Engine engine = EngineInternals::compile(std::move(file.model), completed, {.cache = std::move(file.cache)});
  if (file.description && EngineInternals::model_of(engine)->weights->has_packed_anew()) {
    options.logger.log(
        Severity::kWarning,
        format_text("{} was built by another release, for another processor or with other settings, so its weights "
                    "were packed anew; build it again to have it load sooner",
                    source.description()));
  }
  announce(source.description());
  return engine;
}

Engine load_source(onnx::ByteSource& source, const Options& options) {
  return compile_file(read_model_file(source, options), source, options);
}

FileContents read_engine_stream(std::istream& stream, std::string_view start) {
  try {
    const uint64_t size = engine_file::Header::parse(start).file_size();
    const auto buffer = std::make_shared<Buffer>(Buffer::long_lived(size));
    auto* const bytes = reinterpret_cast<char*>(buffer->data());
    stream.read(bytes + start.copy(bytes, size), static_cast<std::streamsize>(size - start.size()));
    return {{bytes, start.size() + stream.gcount()}, buffer};
  } catch (...) {
    rethrow_as_bad_engine_file("in the stream");
  }
}

}  // namespace

Engine Engine::from_file(const std::filesystem::path& path, const Options& options) {
  onnx::ByteSource source(path);
  return load_source(source, options);
}

Engine Engine::from_bytes(std::span<const std::byte> bytes, const Options& options) {
  onnx::ByteSource source(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  return load_source(source, options);
}

Session::Session(const std::filesystem::path& path, const Options& options)
    : Session(Engine::from_file(path, options)) {}

Session SessionBuilder::load(std::istream& stream) const {
  if (!stream) fail(ErrorCode::kFile, "the stream cannot be read");
  // The caller's stream may be set to throw at its end, which every model reaches.
  std::istream input(stream.rdbuf());
  std::string start(engine_file::Header::kBytes, '\0');
  input.read(start.data(), std::ssize(start));
  start.resize(input.gcount());
  if (!is_engine_file(start)) {
    Model model = onnx::read_model(input, start, options_.logger, import_options_of(options_));
    announce("a model from a stream");
    return Session(EngineInternals::compile(std::move(model), options_));
  }
  onnx::ByteSource source(read_engine_stream(input, start));
  source.lend();
  return Session(load_source(source, options_));
}

Session SessionBuilder::load(const std::filesystem::path& path, const WeightFilter& filter) const {
  onnx::ByteSource source(path);
  // What the filter throws is the caller's own, and says nothing about the file.
  std::exception_ptr failure;
  const auto keeps = [&](std::string_view name, const Shape& shape) {
    try {
      return !failure && filter(name, shape);
    } catch (const std::exception&) {
      failure = std::current_exception();
      return false;
    }
  };
  ModelFile file = read_model_file(source, options_, keeps);
  if (failure) std::rethrow_exception(failure);
  return Session(compile_file(std::move(file), source, options_));
}

Session SessionBuilder::load(const Network& network) const {
  return Session(EngineInternals::compile(NetworkState::of(network).snapshot(), options_));
}

Session SessionBuilder::load_mapped(const std::filesystem::path& path) const {
  onnx::ByteSource source(path);
  source.lend();
  return Session(load_source(source, options_));
}

}  // namespace ferrule
