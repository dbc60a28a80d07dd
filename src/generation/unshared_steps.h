#pragma once

#include <atomic>

#include "ferrule/session.h"
#include "generation/decoding.h"
#include "generation/export_files.h"
#include "generation/logit_source.h"

namespace ferrule {

/// Runs a model whose texts cannot share a step or a paged KV cache. Each has its own state, and runs on its own
/// thread.
class UnsharedSteps : public std::enable_shared_from_this<UnsharedSteps> {
 public:
  UnsharedSteps(const ExportFiles& files, const Options& options);
  UnsharedSteps(const UnsharedSteps&) = delete;
  UnsharedSteps& operator=(const UnsharedSteps&) = delete;
  ~UnsharedSteps() { exchange_idle(nullptr); }

  const Decoders& decoders() const { return decoders_; }
  const std::optional<Session>& encoder() const { return encoder_; }

  std::unique_ptr<LogitSource> start(NamedValues encoder_inputs);

 private:
  class Source;

  std::unique_ptr<Decoding> exchange_idle(std::unique_ptr<Decoding> next) {
    return std::unique_ptr<Decoding>(idle_.exchange(next.release()));
  }

  Decoders decoders_;
  std::optional<Session> encoder_;
  // It is owned, and has the plans of earlier texts. There is no lock, which a forked child could find taken.
  std::atomic<Decoding*> idle_{nullptr};
};

}  // namespace ferrule
