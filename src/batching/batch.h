// Joins the inputs of requests, and cuts their results apart.
#pragma once

#include "batching/batch_rules.h"
#include "ferrule/batcher.h"
#include "plan/compiled_model.h"

namespace ferrule {

struct WaitingRequest {
  /// Fills the members below `done`. One that is wrong in any way is left to fail in a run of its own.
  void measure(const CompiledModel& model, const BatchRules& rules);

  NamedValues inputs;
  std::vector<std::string> outputs;
  RunOptions options;
  Batcher::Callback done;

  int64_t rows = 0;               ///< 0 if it must run alone.
  int64_t length = 0;             ///< Of its mask, if it may be padded.
  std::vector<Tensor> tensors{};  ///< By input position.
};

class Batch {
 public:
  Batch(const CompiledModel& model, const BatchRules* rules, int64_t most_rows)
      : model_(model), rules_(rules), most_rows_(most_rows) {}

  /// An empty batch takes any request.
  bool takes(const WaitingRequest& request) const;
  void add(WaitingRequest request);
  std::vector<WaitingRequest>& requests() { return requests_; }

  /// These two are for a batch of several requests.
  NamedValues joined_inputs() const;
  /// The results of each request, from all the model's outputs in their order. Throws if they have other shapes.
  /// A request that must run again alone has none.
  std::vector<std::vector<Value>> split(const std::vector<Value>& results) const;

 private:
  const PaddingRules* padding() const { return length_ > 0 && rules_->padding ? &*rules_->padding : nullptr; }
  bool is_padded(size_t input) const;
  Tensor joined(size_t input) const;
  Tensor rows_of(const Tensor& result, size_t output, int64_t first_row, const WaitingRequest& request) const;

  const CompiledModel& model_;
  const BatchRules* rules_;
  int64_t most_rows_;
  std::vector<WaitingRequest> requests_;
  int64_t rows_ = 0;
  int64_t length_ = 0;
  int64_t tokens_ = 0;
};

}  // namespace ferrule
