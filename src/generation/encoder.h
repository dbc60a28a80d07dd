#pragma once

#include "ferrule/session.h"
#include "generation/export_files.h"
#include "graph/model.h"

namespace ferrule {

struct Encoded {
  Tensor states{};
  Tensor mask{};
};

/// Throws if the export has no encoder.
Session load_encoder(const ExportFiles& files, const Options& options);
/// Without an attention mask among the inputs, it is all ones.
Encoded encode(const Session& encoder, NamedValues inputs, const RunOptions& options);

/// An encoder's inputs, copied into one array that is equal for equal inputs.
struct EncoderRequest {
  explicit EncoderRequest(NamedValues given);
  EncoderRequest(const EncoderRequest&) = delete;
  EncoderRequest& operator=(const EncoderRequest&) = delete;

  std::vector<int64_t> words;
  NamedValues inputs;  ///< They lie in `words`.
};

/// Makes all that a decoder with a past reads of the encoder.
class CrossAttentionEncoder {
 public:
  /// `projections` is as in PagedModel.
  CrossAttentionEncoder(Session encoder, Model projections, const Options& options);

  const Session& session() const { return encoder_; }
  const Engine& projections() const { return projections_; }
  std::vector<Tensor> run(const NamedValues& inputs, const RunOptions& options) const;

 private:
  Session encoder_;
  Engine projections_;
};

}  // namespace ferrule
