// The calls of cuDNN as graphs of its frontend, whose headers take long to compile and so stay behind this one.
#pragma once

#include <cudnn.h>

#include <memory>
#include <string>

#include "cuda/library_calls.h"

namespace ferrule::cuda {

class CudnnPlan {
 public:
  /// What it is planned for: the GPU of a handle or, where there is none, one that cuDNN's JSON describes.
  struct Target {
    cudnnHandle_t handle = nullptr;
    std::string properties{};
    int capability = 0;  ///< With the properties, as in 90.
    size_t workspace_bytes = 0;
  };

  CudnnPlan(const Convolution::Form& form, const Target& target);
  CudnnPlan(const AttentionCall::Form& form, const Target& target);
  ~CudnnPlan();

  /// Whether the heuristics name any engine, which may still fail to be built.
  bool is_offered() const;

  /// Builds as many candidates as it takes to know.
  bool has_candidate(int algorithm);
  /// The name of its engine and its settings.
  std::string name_of(int algorithm) const;
  /// Returns false, and does nothing, if there is no such candidate. The handle must be on the right stream.
  bool try_execute(const Convolution& call, cudnnHandle_t handle, void* workspace);
  bool try_execute(const AttentionCall& call, cudnnHandle_t handle, void* workspace);

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace ferrule::cuda
