#include <algorithm>
#include <utility>

#include "ferrule/data.h"
#include "train/formulas.h"
#include "train/random.h"

namespace ferrule::data {
namespace {

enum Field : uint8_t { kSeed, kEpoch, kNextBatch };

}  // namespace

DataLoader::DataLoader(Tensors tensors, const LoaderOptions& options)
    : tensors_(std::move(tensors)),
      options_(options),
      state_(Tensor::of<uint64_t>({3}, {options.shuffle ? train::random_seed() : 0, 0, UINT64_MAX})) {
  check(!tensors_.empty() && options.batch_size > 0, "a loader needs a tensor, and a batch size of 1 or more");
  for (Tensor& tensor : tensors_) {
    check(tensor.dim(0) == tensors_[0].dim(0), "one tensor has {} rows, and another {}", tensors_[0].dim(0),
          tensor.dim(0));
    tensor = train::bare(tensor).contiguous();
  }
}

int64_t DataLoader::size() const {
  const int64_t rows = tensors_[0].dim(0);
  return rows / options_.batch_size + (options_.drop_last || rows % options_.batch_size == 0 ? 0 : 1);
}

DataLoader::Iterator DataLoader::begin() {
  const bool was_loaded = state_.version() != own_version_;
  const std::span state = state_.mutable_values<uint64_t>();
  if (!was_loaded || std::cmp_greater_equal(state[kNextBatch], size())) {
    ++state[kEpoch];
    state[kNextBatch] = 0;
  }
  const int64_t rows = tensors_[0].dim(0);
  order_ = options_.shuffle ? train::permutation(rows, state[kSeed] + state[kEpoch]) : train::ints(natural_order(rows));
  return Iterator(*this);
}

Tensors DataLoader::next() {
  uint64_t& number = state_.mutable_values<uint64_t>()[kNextBatch];
  own_version_ = state_.version();
  if (std::cmp_greater_equal(number, size())) return {};
  const std::span rest = order_.values<int64_t>().subspan(number++ * options_.batch_size);
  const Tensor rows = train::ints(rest.first(std::min<size_t>(rest.size(), options_.batch_size)));
  Tensors batch;
  for (const Tensor& tensor : tensors_) batch.push_back(index_select(tensor, 0, rows));
  return batch;
}

}  // namespace ferrule::data
