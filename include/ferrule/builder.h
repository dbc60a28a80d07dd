#pragma once

#include <functional>

#include "ferrule/network.h"
#include "ferrule/session.h"

namespace ferrule {

/// How the float weights of GEMMs and embeddings are stored. Each but the first changes the results.
enum class WeightCompression : uint8_t {
  kNone,
  kFloat16,
  kInt8,  ///< In blocks of 128.
  kInt4,  ///< In blocks of 32, and multiplied with activations that are rounded to 8 bits. Embeddings keep 8 bits.
};

/// The settings that an engine file keeps. Options explains them.
struct BuilderConfig {
  Optimization optimization = Optimization::kAll;
  Precision precision = Precision::kFull;
  std::optional<size_t> workspace_limit{};
  /// Called on the caller's thread with the share of the work that is done. If it throws, the build stops.
  std::function<void(double done)> progress{};
  WeightCompression weights = WeightCompression::kNone;
  /// If this is unset, a network that was read from an engine file keeps that file's setting.
  std::optional<MatmulPrecision> matmul_precision{};
  /// The devices to build for. On a GPU, the algorithms that could serve each layer are timed, and the file keeps the
  /// fastest.
  std::vector<std::string> providers{};
  /// Inputs of the shapes to time those for. Without any, the shapes are the model's own, if it fixes them.
  std::vector<NamedValues> samples{};
};

/// Compiles networks into engine files, which load quickly here and still load on any other machine.
class FERRULE_API Builder {
 public:
  explicit Builder(Logger logger = {}) : logger_(std::move(logger)) {}

  std::vector<std::byte> build(const Network& network, const BuilderConfig& config = {}) const;
  /// Holds no more than one copy of the weights. If it fails, the file that was there stays whole.
  void build_to_file(const Network& network, const std::filesystem::path& path, const BuilderConfig& config = {}) const;

 private:
  Logger logger_;
};

/// Turns what a Builder made into Engines. Settings that the options leave at their defaults are the file's own.
class FERRULE_API Runtime {
 public:
  explicit Runtime(Options options = {}) : options_(std::move(options)) {}

  /// Nothing depends on `bytes` afterwards.
  Engine deserialize(std::span<const std::byte> bytes) const { return Engine::from_bytes(bytes, options_); }
  /// The file is mapped, unless the options say not. So replace it by renaming another, and never by rewriting it.
  Engine load(const std::filesystem::path& path) const { return Engine::from_file(path, options_); }

 private:
  Options options_;
};

}  // namespace ferrule
