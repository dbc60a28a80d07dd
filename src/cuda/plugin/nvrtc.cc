#include "cuda/plugin/compile_chain.h"
#include "cuda/plugin/libraries.h"

namespace ferrule::cuda {
namespace {

struct LoadedChain {
  LoadedChain(const std::string& source, int capability) : cubin(compile_chain(source, capability).cubin) {
    cudaLibrary_t loaded = nullptr;
    if (cubin.empty()) return;
    if (cudaLibraryLoadData(&loaded, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0) == cudaSuccess)
      library.reset(loaded);
    if (!library || cudaLibraryGetKernel(&kernel, loaded, "chain") != cudaSuccess) cudaGetLastError();
  }

  std::vector<char> cubin;  // The driver may read it as late as the first launch.
  Owned<cudaLibrary_t, cudaLibraryUnload> library;
  cudaKernel_t kernel = nullptr;  // Null if it could not be compiled or loaded.
};

class Nvrtc final : public Library {
 public:
  explicit Nvrtc(int capability) : capability_(capability) {}

  bool try_launch(const LibraryCall& any, const CallSite& site) override {
    auto call = std::get<ChainCall>(any);
    const int64_t blocks = (call.arguments.count + kChainBlockElements - 1) / kChainBlockElements;
    const LoadedChain& chain = chains_.plan_for(*call.source, site, *call.source, capability_);
    if (chain.kernel == nullptr || blocks > INT32_MAX) return false;
    std::array<void*, 1> arguments{&call.arguments};
    FERRULE_REQUIRE(cudaLaunchKernel(static_cast<const void*>(chain.kernel), dim3(static_cast<unsigned>(blocks)),
                                     dim3(kChainLanes), arguments.data(), 0, site.stream));
    return true;
  }

 private:
  int capability_;
  PlanCache<std::string, LoadedChain> chains_;
};

}  // namespace

std::unique_ptr<Library> open_nvrtc(int capability) { return std::make_unique<Nvrtc>(capability); }

}  // namespace ferrule::cuda
