// What a device implements. It turns nodes into Kernels once, and a Kernel turns into Steps for each set of shapes.
#pragma once

#include <memory>

#include "backend/binder.h"
#include "graph/matmul_precisions.h"

namespace ferrule {

/// A node that has been lowered for a device, with its weights packed. It is immutable, and shared between threads.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Emits the steps for these shapes and sets the outputs, of which at least one has elements. This must be cheap: it
  /// neither tunes nor repacks. A kernel may instead decline, by returning false. The node then runs as its
  /// decomposition, or on its reference kernel.
  virtual bool bind(Binder& binder) const = 0;

  /// Whether the kernel keeps a constant input in a form of its own. It is then shown only that input's type and shape,
  /// and may not decline.
  virtual bool has_packed(size_t /*input*/) const { return false; }

  /// Whether it may be shown a float input that is stored in 16 bits, and may store a float output so.
  virtual bool takes_fp16() const { return false; }

  /// The layouts of images that it takes, and their costs. Without them, it reads any layout and promises none.
  virtual std::optional<LayoutCosts> layout_costs(const NodeShapes& /*shapes*/) const { return std::nullopt; }

  /// If the kernel only lays its inputs side by side, the axis along which it does. It may be negative.
  virtual std::optional<int64_t> joining_axis() const { return std::nullopt; }
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device device() const = 0;
  /// Whether a node may be placed on this device.
  virtual bool supports(const Node& node) const = 0;

  /// Null leaves the node to its decomposition, or to its reference kernel on the CPU. It is called from several
  /// threads at once.
  virtual std::unique_ptr<Kernel> lower(const Node& node) = 0;
  /// Whether nodes that differ only by their names get the same kernels.
  virtual bool lowers_nodes_alike() const { return true; }

  /// Emits a copy between two views of one shape. They have one type, unless a kernel has stored floats in 16 bits.
  virtual void copy(Binder& binder, const View& source, const View& target) const = 0;

  /// What tuning has found, for an engine file's cache. Those of several backends may be joined.
  virtual std::string tuned_choices() const { return {}; }
};

struct AcceleratorOptions {
  MatmulPrecisions precisions{};
  bool mixed_precision = false;
  Logger logger{};
  /// What `Backend::tuned_choices` gave when an engine file was built.
  std::string_view tuned_choices{};
  /// Times the algorithms that could serve a step when that first runs, and keeps the fastest.
  bool tunes = false;
  /// False has it act as if its vendor's libraries refused every call.
  bool uses_libraries = true;
};

/// A device other than the CPU.
class Accelerator : public DeviceDriver {
 public:
  using DeviceDriver::DeviceDriver;

  virtual std::unique_ptr<Backend> make_backend(const AcceleratorOptions& options) = 0;
};

/// A Kernel that holds nothing but functions.
template <class Bind, class Costs>
std::unique_ptr<Kernel> make_kernel(Bind bind_with, Costs costs_of) {
  struct FunctionKernel final : Kernel {
    FunctionKernel(Bind bind_with, Costs costs_of) : bind_with(std::move(bind_with)), costs_of(std::move(costs_of)) {}
    bool bind(Binder& binder) const override { return bind_with(binder); }
    std::optional<LayoutCosts> layout_costs(const NodeShapes& shapes) const override { return costs_of(shapes); }

    Bind bind_with;
    Costs costs_of;
  };
  return std::make_unique<FunctionKernel>(std::move(bind_with), std::move(costs_of));
}

template <class Bind>
std::unique_ptr<Kernel> make_kernel(Bind bind_with) {
  return make_kernel(std::move(bind_with), [](const NodeShapes&) { return std::nullopt; });
}

/// The costs of a kernel whose result lies as its first input does, at the same speed either way.
inline LayoutCosts follows_first_input(const NodeShapes& shapes) {
  return LayoutCosts::of(LayoutCosts::Role::kFollows, shapes, {0});
}

/// The kernel of an operator that only rearranges elements, on any device, or null for other operators.
std::unique_ptr<Kernel> lower_layout_operator(const Node& node);

}  // namespace ferrule
