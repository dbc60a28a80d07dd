// Data sets like MNIST, and batches.
#pragma once

#include <filesystem>
#include <iterator>

#include "ferrule/autograd.h"
#include "ferrule/session.h"

namespace ferrule::data {

struct Images {
  Tensor pixels;  ///< float, [count, 1, height, width], from 0 to 1.
  Tensor labels;  ///< int64, [count].
};

/// Each file may be gzipped.
FERRULE_API Images read_idx(const std::filesystem::path& images, const std::filesystem::path& labels);
/// A square image on each row, after its label or with a last column named "label". Pixels are from 0 to 255, or all
/// from 0 to 1. Whether there is a header need only be said if that cannot be told. The file may be gzipped.
FERRULE_API Images read_csv(const std::filesystem::path& path, std::optional<bool> has_header = {});

struct LoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;
  /// Leaves out a last batch that would be smaller.
  bool drop_last = false;
};

/// Cuts tensors into batches along their first axes. Each loop over it is an epoch, in a new order if it shuffles.
///
///     for (const Tensors& batch : loader) step(batch[0], batch[1]);
class FERRULE_API DataLoader {
 public:
  class Iterator {
   public:
    const Tensors& operator*() const { return batch_; }
    Iterator& operator++() {
      batch_ = loader_->next();
      return *this;
    }
    bool operator==(std::default_sentinel_t) const { return batch_.empty(); }

   private:
    friend class DataLoader;
    explicit Iterator(DataLoader& loader) : loader_(&loader), batch_(loader.next()) {}

    DataLoader* loader_;
    Tensors batch_;
  };

  explicit DataLoader(Tensors tensors, const LoaderOptions& options = {});
  DataLoader(DataLoader&&) noexcept = default;
  DataLoader& operator=(DataLoader&&) noexcept = default;

  /// The batches of an epoch.
  int64_t size() const;
  /// Starts an epoch. After its state has been loaded, it goes on with the one that was in progress.
  Iterator begin();
  std::default_sentinel_t end() const { return {}; }
  /// Where it stands. That shares the loader's memory.
  NamedTensors state_dict() const { return {{"state", state_}}; }

 private:
  Tensors next();

  Tensors tensors_;
  LoaderOptions options_;
  Tensor state_;
  uint64_t own_version_ = 0;
  Tensor order_;
};

}  // namespace ferrule::data
