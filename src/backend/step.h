#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "backend/view.h"
#include "core/device_driver.h"
#include "ops/kernel_context.h"

namespace ferrule {

/// What a step is given when it runs.
struct Frame {
  std::byte* const* buffers;
  Environment& environment;
  std::byte* scratch;  ///< Each thread has `scratch_stride` bytes.
  size_t scratch_stride;
  Queue* queue = nullptr;  ///< Of the step's device, unless that is the CPU.

  /// Null for the address of an omitted view.
  template <class T = float>
  T* at(Address address) const {
    return address.buffer < 0 ? nullptr : reinterpret_cast<T*>(buffers[address.buffer] + address.offset);
  }
};

/// One call of a kernel, with every size and stride settled. On the CPU, running it allocates nothing. On another
/// device it only adds work to the queue.
struct Step {
  std::string_view kernel;
  SmallVector<int> reads;   ///< Buffers.
  SmallVector<int> writes;  ///< Buffers, which may be written in part.
  /// Buffers whose memory the first written one may take, if this is their last use.
  SmallVector<int> overwritable;
  size_t scratch_bytes = 0;  ///< For each thread.
  double flops = 0;
  double bytes = 0;  ///< Read and written, counting each once.
  const Operation* origin = nullptr;
  Device device;
  bool is_transfer = false;  ///< Between that device and the host.
  int wave = 0;              ///< Steps of one wave are neighbours in the plan, and may run at the same time.
  std::function<void(const Frame&)> run;
  size_t closure_bytes = 0;  ///< What `run` has captured.
};

/// The steps of a plan in the making, and the buffers that they name.
struct StepList {
  struct BufferInfo {
    /// Memory that the plan is to find. Other buffers are inputs, outputs and constants.
    bool is_temporary = false;
    int64_t bytes = 0;
    Device device{};
    Tensor constant{};
    /// A buffer of the same layout, each piece of which its node reads only before it writes that piece of this one.
    int replaces_in_pieces = -1;
  };

  struct Derivation {
    View source;
    std::string_view purpose;
    View result;
  };

  std::vector<Step> steps;
  std::deque<BufferInfo> buffers;
  /// Views that have been copied into another layout, with their copies.
  std::vector<std::pair<View, View>> copies;
  std::multimap<int, Derivation> derivations;  ///< By the buffers of their sources.

  /// A buffer for a view without gaps, whose axes lie in `order`.
  View add_buffer(DataType type, const Shape& shape, const Axes& order, bool is_temporary, Device device = {}) {
    View view{{.buffer = static_cast<int>(buffers.size())}, type, shape, strides_in_order(shape, order)};
    buffers.push_back({is_temporary, view.byte_size(), device});
    return view;
  }

  /// A buffer that is a contiguous tensor, which the plan keeps alive.
  View add_constant(const Tensor& tensor) {
    View view = add_buffer(tensor.type(), tensor.shape(), natural_order(tensor.shape().size()), false, tensor.device());
    buffers.back().constant = tensor;
    return view;
  }

  Device device_of(const View& view) const { return buffers[view.address.buffer].device; }
};

}  // namespace ferrule
