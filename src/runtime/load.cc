#include "ferrule/session.h"
#include "onnx/reader.h"
#include "runtime/engine_internals.h"

namespace ferrule {

Engine Engine::from_file(const std::filesystem::path& path, const Options& options) {
  return EngineInternals::compile(onnx::read_model(path, options.logger), options);
}

Engine Engine::from_bytes(std::span<const std::byte> bytes, const Options& options) {
  return EngineInternals::compile(onnx::read_model(bytes, options.logger), options);
}

Session::Session(const std::filesystem::path& path, const Options& options)
    : Session(Engine::from_file(path, options)) {}

}  // namespace ferrule
