#pragma once

#include <functional>
#include <iosfwd>

#include "ferrule/network.h"
#include "ferrule/session.h"

namespace ferrule {

/// Says whether a weight is to be loaded.
using WeightFilter = std::function<bool(std::string_view name, const Shape& shape)>;

/// Sets the Options in a chain of calls, and loads a model in any of several ways. Options explains each setting.
///
///     Session session = SessionBuilder().with_intra_threads(4).with_profiling().load("model.onnx");
class FERRULE_API SessionBuilder {
 public:
  explicit SessionBuilder(Options options = {}) : options_(std::move(options)) {}

  SessionBuilder& with_optimization(Optimization level) { return set(options_.optimization, level); }
  SessionBuilder& with_intra_threads(int threads) { return set(options_.threads, threads); }
  SessionBuilder& with_inter_threads(int threads) { return set(options_.inter_threads, threads); }
  SessionBuilder& with_parallel_execution(bool on = true) { return set(options_.parallel, on); }
  SessionBuilder& with_mixed_precision(bool on = true) {
    return set(options_.precision, on ? Precision::kMixed : Precision::kFull);
  }
  SessionBuilder& with_matmul_precision(MatmulPrecision precision) {
    return set(options_.matmul_precision, std::optional(precision));
  }
  SessionBuilder& with_memory_pool(bool on = true) { return set(options_.memory_pool, on); }
  SessionBuilder& with_memory_limit(size_t bytes) { return set(options_.memory_limit, bytes); }
  SessionBuilder& with_limits(Limits limits) { return set(options_.limits, limits); }
  SessionBuilder& with_profiling(bool on = true) { return set(options_.profiling, on); }
  SessionBuilder& with_providers(std::vector<std::string> names) { return set(options_.providers, std::move(names)); }
  SessionBuilder& with_placement(Placement placement) { return set(options_.placement, std::move(placement)); }
  SessionBuilder& with_logger(Logger logger) { return set(options_.logger, std::move(logger)); }
  /// These two add to what earlier calls gave.
  SessionBuilder& with_operator(CustomOperator custom) {
    options_.operators.push_back(std::move(custom));
    return *this;
  }
  SessionBuilder& with_extra_output(std::string name) {
    options_.extra_outputs.push_back(std::move(name));
    return *this;
  }

  const Options& options() const { return options_; }

  /// Each takes an ONNX model or an engine file. Nothing depends on an ONNX model afterwards.
  Session load(const std::filesystem::path& path) const { return Session(path, options_); }
  Session load(std::span<const std::byte> bytes) const { return Session(Engine::from_bytes(bytes, options_)); }
  /// Reads to the end of a stream, which need not be able to seek.
  Session load(std::istream& stream) const;
  /// Outputs that need no weight that was left out still run. The others fail, and name the weight.
  Session load(const std::filesystem::path& path, const WeightFilter& filter) const;
  Session load(const Network& network) const;
  /// Weights that need no packing, and that the file has aligned, are used where they lie. So the file, and any with
  /// external data, must not be rewritten while the session lives.
  Session load_mapped(const std::filesystem::path& path) const;

  /// The names that Rust's `ort` has for `load`.
  Session commit_from_file(const std::filesystem::path& path) const { return load(path); }
  Session commit_from_memory(std::span<const std::byte> bytes) const { return load(bytes); }

 private:
  template <class Field, class New>
  SessionBuilder& set(Field& field, New value) {
    field = std::move(value);
    return *this;
  }

  Options options_;
};

}  // namespace ferrule
