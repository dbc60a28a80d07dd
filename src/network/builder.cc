// Writing engine files.
#include "ferrule/builder.h"

#include <algorithm>

#include "compiler/engine_internals.h"
#include "core/cancellation.h"
#include "core/data_type.h"
#include "core/hash.h"
#include "core/integer_math.h"
#include "engine_file/engine_format.h"
#include "io/little_endian.h"
#include "network/network_state.h"
#include "onnx/reader.h"
#include "onnx/writer.h"
#include "passes/compress_weights.h"
#include "plan/input_check.h"
#include "plan/runner.h"

namespace ferrule {
namespace {

using engine_file::kChunkBytes;

// About the share of a build's time that packing takes. Writing takes the rest.
constexpr double kShareOfPacking = 0.25;

/// Passes bytes on a chunk at a time, and at the end their checksums.
class ChecksummedSink final : public ByteSink {
 public:
  explicit ChecksummedSink(FunctionRef<void(std::string_view)> target) : target_(target) {}

  uint64_t size() const override { return size_; }

  void write(std::string_view bytes) override {
    size_ += bytes.size();
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, kChunkBytes - chunk_.size());
      bytes.remove_prefix(part.size());
      chunk_ += part;
      if (chunk_.size() == kChunkBytes) flush();
    }
  }

  void finish() {
    if (!chunk_.empty()) flush();
    target_(checksums_);
  }

 private:
  void flush() {
    checksums_ += little_endian(hash_of(chunk_), engine_file::kChecksumBytes);
    target_(chunk_);
    chunk_.clear();
  }

  FunctionRef<void(std::string_view)> target_;
  std::string chunk_;
  std::string checksums_;
  uint64_t size_ = 0;
};

// The bytes that the file is going to have for a weight.
onnx::Extent stored_form(const Constant& weight) {
  if (bit_width(weight.type()) >= 8) return {weight.open()};
  const auto packed = std::make_shared<StringSink>();
  onnx::write_elements(weight, *packed);
  return onnx::Extent::of({packed->text, packed});
}

Model model_to_store(const NetworkState& network, WeightCompression compression, const Logger& logger) {
  Model model = network.snapshot();
  if (compression == WeightCompression::kNone) return model;
  // Weights may lie behind a Transpose, or be captured by a subgraph.
  prepare_model(model, {.optimization = Optimization::kBasic, .operators = network.operators}, Target::kStored);
  if (!compress_weights(model.graph, compression)) {
    logger.log(Severity::kWarning, "no weights were compressed: the model has no large float32 matrices");
  }
  return model;
}

// Absent if the model leaves a shape open.
std::optional<NamedValues> zeros_for(std::span<const ValueSpec> inputs) {
  NamedValues zeros;
  for (const ValueSpec& input : inputs) {
    const std::optional<Shape> shape = ValueInfo::of(input).static_shape();
    if (!shape || input.kind != ValueKind::kTensor) return std::nullopt;
    zeros.emplace_back(input.name, Tensor::zeros(input.type, *shape));
  }
  return zeros;
}

// Runs each sample, in which the accelerators time their algorithms, and returns their choices.
std::string tune(const std::shared_ptr<const CompiledModel>& model, std::vector<NamedValues> samples,
                 const Logger& logger) {
  if (model->graph->backends().size() == 1) {
    if (!samples.empty())
      logger.log(Severity::kWarning, "the samples are not used, since no GPU is among the providers");
    return {};
  }
  const bool makes_up_samples = samples.empty();
  if (std::optional<NamedValues> zeros = makes_up_samples ? zeros_for(model->inputs) : std::nullopt)
    samples.push_back(*std::move(zeros));
  if (samples.empty())
    logger.log(Severity::kWarning, "no algorithms are timed, since the model leaves shapes open; give it samples");
  Runner runner(model);
  for (const NamedValues& sample : samples) {
    check_cancellation();
    Request request(*model);
    try {
      for (const auto& [name, value] : sample) {
        const size_t position = model->input_position(name);
        request.inputs[position] = checked_input(model->input_spec(position), value);
      }
      runner.run(request, {});
    } catch (const Error& error) {
      if (!makes_up_samples || error.code() != ErrorCode::kInvalidArgument)
        rethrow_with_context("timing the algorithms on sample inputs");
      logger.log(
          Severity::kWarning,
          format_text("not all algorithms are timed, since inputs of zeros fail; give it samples: {}", error.what()));
    }
  }
  std::string choices;
  for (const std::unique_ptr<Backend>& backend : model->graph->backends()) choices += backend->tuned_choices();
  return choices;
}

/// An engine file that is ready to be written.
class EngineWriter {
 public:
  EngineWriter(const NetworkState& network, const BuilderConfig& config, const Logger& logger)
      : config_(config),
        precisions_(config.matmul_precision ? MatmulPrecisions{*config.matmul_precision} : network.model.precisions),
        weights_(std::string(engine_file::kWeightsLocation)),
        model_(onnx::encode_model(model_to_store(network, config.weights, logger), weights_)),
        engine_(compile(network, logger)),
        tuned_choices_(tune(EngineInternals::model_of(engine_), config.samples, logger)) {
    const CompiledModel& compiled = *EngineInternals::model_of(engine_);
    engine_file::Description description{config.optimization, config.precision, config.workspace_limit,
                                         network.model.metadata, compiled.cache_tag};
    description.precisions = precisions_;
    uint64_t cache_size = 0;
    cpu::PackedTable cache = compiled.weights->table();
    if (!tuned_choices_.empty()) cache.entries.emplace(tuned_choices_key(), tuned_choices_);
    for (const auto& [key, bytes] : cache.entries) {
      description.cache_entries.push_back({key, {cache_size, bytes.size()}});
      packed_.emplace_back(cache_size, bytes);
      cache_size += round_up(std::ssize(bytes), kBufferAlignment);
    }
    description_ = description.encode();
    header_ = engine_file::Header::for_sizes(description_.size(), model_.size(), weights_.size(), cache_size);
    header_.version = description.version();
  }

  uint64_t size() const { return header_.file_size(); }

  void write(FunctionRef<void(std::string_view)> target) const {
    uint64_t written = 0;
    const auto pass_on = [&](std::string_view bytes) {
      check_cancellation();
      target(bytes);
      written += bytes.size();
      report(1 - (1 - kShareOfPacking) * static_cast<double>(size() - written) / static_cast<double>(size()));
    };
    ChecksummedSink sink(pass_on);
    sink.write(header_.encode());
    sink.write(description_);
    sink.write(model_);
    sink.pad_to(header_.weights.offset);
    weights_.write_to(sink);
    for (const auto& [offset, bytes] : packed_) {
      sink.pad_to(header_.cache.offset + offset);
      sink.write(bytes);
    }
    sink.pad_to(header_.checksums.offset);
    sink.finish();
  }

 private:
  void report(double done) const {
    if (config_.progress) config_.progress(done);
  }

  // What is compiled is the model as a reader will find it, so that the packed weights fit what that compiles.
  Engine compile(const NetworkState& network, const Logger& logger) const {
    onnx::ByteSource source(
        {model_, nullptr}, [&](std::string_view, uint64_t offset, uint64_t) -> std::optional<onnx::Extent> {
          using Placed = std::pair<int64_t, ConstantPtr>;
          return stored_form(*std::ranges::lower_bound(weights_.weights(), offset, {}, &Placed::first)->second);
        });
    Model model = onnx::read_model(source, logger);
    model.precisions = precisions_;
    return EngineInternals::compile(std::move(model),
                                    {.optimization = config_.optimization,
                                     .logger = logger,
                                     .precision = config_.precision,
                                     .workspace_limit = config_.workspace_limit,
                                     .providers = config_.providers,
                                     .operators = network.operators},
                                    {.cache = WeightCache(),
                                     .progress = [this](double done) { report(kShareOfPacking * done); },
                                     .keeps_precisions = true,
                                     .tunes = true});
  }

  const BuilderConfig& config_;
  MatmulPrecisions precisions_;
  onnx::ExternalData weights_;
  std::string model_;
  Engine engine_;
  std::string tuned_choices_;
  std::vector<std::pair<uint64_t, std::string_view>> packed_;
  std::string description_;
  engine_file::Header header_;
};

}  // namespace

std::vector<std::byte> Builder::build(const Network& network, const BuilderConfig& config) const {
  const EngineWriter writer(NetworkState::of(network), config, logger_);
  std::vector<std::byte> file;
  file.reserve(writer.size());
  writer.write([&](std::string_view text) {
    const std::span bytes = std::as_bytes(std::span(text));
    file.insert(file.end(), bytes.begin(), bytes.end());
  });
  return file;
}

void Builder::build_to_file(const Network& network, const std::filesystem::path& path,
                            const BuilderConfig& config) const {
  OutputFile file(path);
  EngineWriter(NetworkState::of(network), config, logger_).write([&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

}  // namespace ferrule
