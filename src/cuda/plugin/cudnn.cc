#include <algorithm>

#include "cuda/plugin/cudnn_plan.h"
#include "cuda/plugin/libraries.h"

namespace ferrule::cuda {
namespace {

using Handle = Owned<cudnnHandle_t, cudnnDestroy>;

class Cudnn final : public Library {
 public:
  bool try_launch(const LibraryCall& any, const CallSite& site) override {
    if (const auto* const call = std::get_if<Convolution>(&any))
      return run(convolutions_, *call, {call->x, call->w, call->y, call->addends.residual, call->addends.bias}, site);
    const auto& call = std::get<AttentionCall>(any);
    return run(attentions_, call, {call.q, call.k, call.v, call.bias, call.o}, site);
  }

 private:
  template <class Call>
  bool run(PlanCache<typename Call::Form, CudnnPlan>& plans, const Call& call,
           std::initializer_list<const void*> operands, const CallSite& site) {
    if (!std::ranges::all_of(operands, is_aligned)) return false;
    if (!site.cudnn_handle) site.cudnn_handle = FERRULE_CREATE(Handle, cudnnCreate);
    auto* const handle = static_cast<cudnnHandle_t>(site.cudnn_handle.get());
    FERRULE_REQUIRE(cudnnSetStream(handle, site.stream));
    const CudnnPlan::Target target{.handle = planner_.get(), .workspace_bytes = CallSite::kWorkspaceBytes};
    return plans.plan_for(call.form, site, call.form, target).try_execute(call, handle, site.workspace);
  }

  Handle planner_ = FERRULE_CREATE(Handle, cudnnCreate);
  PlanCache<Convolution::Form, CudnnPlan> convolutions_;
  PlanCache<AttentionCall::Form, CudnnPlan> attentions_;
};

}  // namespace

std::unique_ptr<Library> open_cudnn() { return std::make_unique<Cudnn>(); }

}  // namespace ferrule::cuda
