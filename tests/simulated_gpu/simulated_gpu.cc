#include "simulated_gpu/simulated_gpu.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "core/check.h"
#include "core/hash.h"
#include "core/os/files.h"

namespace ferrule::cuda {
namespace {

constexpr size_t kCapacity = size_t{8} << 30;
constexpr size_t kGuardBytes = 256;
constexpr uint8_t kUnwritten = 0xFF;  // As floats, NaN.
constexpr int kCandidates = 4;

class Memory {
 public:
  std::shared_ptr<std::byte> allocate(size_t bytes) {
    if (bytes > kCapacity) return nullptr;
    auto* const block = static_cast<uint8_t*>(operator new(bytes + kGuardBytes, std::align_val_t{kGuardBytes}));
    std::memset(block, kUnwritten, bytes + kGuardBytes);
    const std::scoped_lock lock(mutex_);
    blocks_[block] = bytes;
    return {reinterpret_cast<std::byte*>(block), [this](void* memory) { release(memory); }};
  }

  bool holds(const void* data, size_t bytes = 1) {
    const std::scoped_lock lock(mutex_);
    check(!was_overrun_, "a kernel has written past the end of its memory");
    const auto* const first = static_cast<const uint8_t*>(data);
    const auto next = blocks_.upper_bound(first);
    return next != blocks_.begin() && first + bytes <= std::prev(next)->first + std::prev(next)->second;
  }

 private:
  void release(void* memory) {
    const std::scoped_lock lock(mutex_);
    const auto block = blocks_.extract(static_cast<const uint8_t*>(memory));
    const uint8_t* const end = block.key() + block.mapped();
    was_overrun_ = was_overrun_ || std::count(end, end + kGuardBytes, kUnwritten) != kGuardBytes;
    operator delete(memory, std::align_val_t{kGuardBytes});
  }

  std::mutex mutex_;
  std::map<const uint8_t*, size_t> blocks_;
  bool was_overrun_ = false;
};

// One launch or copy.
struct Node {
  std::string kind;
  std::function<void()> run;
  double seconds = 0;
  bool is_slower = false;
};
using Nodes = std::vector<Node>;

template <class Call>
std::string_view bytes_of(const Call& call) {
  if constexpr (std::is_same_v<Call, ChainCall>) {
    return *call.source;
  } else {
    return {reinterpret_cast<const char*>(&call.form), sizeof(call.form)};
  }
}

class HostGpu final : public SimulatedGpu {
 public:
  std::string description() const override { return "a GPU simulated on the host"; }
  std::shared_ptr<std::byte> allocate(size_t bytes) override { return memory.allocate(bytes); }
  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) override { return pinned.allocate(bytes); }
  // Work is done as it is given.
  void wait_for_all_streams() override {}
  void wait_for_device() override {}
  std::unique_ptr<GpuStream> make_stream(std::optional<void*> native_handle) override;

  SimulationLog take_log() override {
    const std::scoped_lock lock(mutex_);
    return std::exchange(log_, {});
  }
  void count(int SimulationLog::* counter) {
    const std::scoped_lock lock(mutex_);
    ++(log_.*counter);
  }

  void begin_capture(void* stream) override {
    const std::scoped_lock lock(mutex_);
    captures_[stream];
  }
  std::function<void()> end_capture(void* stream) override {
    const std::scoped_lock lock(mutex_);
    return [this, stream, nodes = std::move(captures_.extract(stream).mapped())] { run(nodes, stream); };
  }
  Nodes* capture_of(void* stream) {
    const std::scoped_lock lock(mutex_);
    const auto found = captures_.find(stream);
    return found == captures_.end() ? nullptr : &found->second;
  }

  void run(std::span<const Node> nodes, void* stream) {
    count(&SimulationLog::submissions);
    for (const Node& node : nodes) {
      node.run();
      const std::scoped_lock lock(mutex_);
      log_.streams.insert(reinterpret_cast<uintptr_t>(stream));
      ++log_.launches[node.kind];
      log_.slower_algorithms += node.is_slower ? 1 : 0;
    }
  }

  // Absent if the library refuses.
  template <class Call>
  std::optional<Node> plan(const Call& call, const std::string& kind) {
    const uint64_t name = hash_of(bytes_of(call));
    if (!simulation.collection.empty() && kind != "gemm") {
      const std::filesystem::path path = simulation.collection / format_text("{:x}.{}", name, kind);
      if (!std::filesystem::exists(path)) write_file(path, bytes_of(call));
    }
    const uint64_t luck = hash_of(format_text("{} {}", name, simulation.seed));
    if (std::ldexp(static_cast<double>(luck), -64) < simulation.refused_share) return std::nullopt;
    if constexpr (std::is_same_v<Call, ChainCall>) {
      const std::scoped_lock lock(mutex_);
      auto& chain = chains_[*call.source];
      if (!chain) chain = load_chain(*call.source, simulation.compiler);
      return Node{kind, [&chain, arguments = call.arguments] { chain(arguments); }};
    } else {
      if (call.algorithm >= kCandidates) return std::nullopt;
      const bool is_slower = std::cmp_not_equal(call.algorithm, 1 + name % (kCandidates - 1));
      return Node{kind, [call] { evaluate(call); }, is_slower ? 2.0 : 1.0, is_slower};
    }
  }

  Memory memory;
  Memory pinned;

 private:
  std::mutex mutex_;
  SimulationLog log_;
  std::map<void*, Nodes> captures_;
  std::map<std::string, std::function<void(const ChainArguments&)>> chains_;
};

class HostStream final : public GpuStream {
 public:
  HostStream(HostGpu& gpu, std::optional<void*> handle) : gpu_(gpu), handle_(handle.value_or(this)) {}

  void upload(void* target, const void* source, size_t bytes) override { transfer("upload", target, source, bytes); }
  void download(void* target, const void* source, size_t bytes) override {
    transfer("download", target, source, bytes);
  }
  void copy(void* target, const void* source, size_t bytes) override {
    if (recording_) recording_->copies.push_back(recording_->nodes.size());
    submit(copy_within(gpu_, target, source, bytes));
  }

  void launch(const KernelLaunch& kernel) override {
    submit({format_text("kernel {}", kernel.index()), [this, kernel] { run_grid(kernel, &fault_); }});
  }

  bool try_launch(const LibraryCall& call) override {
    constexpr std::array kKinds{"chain", "gemm", "convolution", "attention"};
    std::optional<Node> node =
        std::visit([&](const auto& each) { return gpu_.plan(each, kKinds.at(call.index())); }, call);
    if (!node) return false;
    submit(*std::move(node));
    return true;
  }

  void begin_recording() override {
    require_running();
    recording_ = std::make_unique<Graph>(*this);
  }
  std::unique_ptr<Recording> end_recording() override {
    std::unique_ptr<Graph> recording = std::move(recording_);
    check(!gpu_.simulation.fails_to_record, "the capture was invalidated");
    gpu_.count(&SimulationLog::recordings);
    return recording;
  }
  void replay(const Recording& recording) override {
    const auto& graph = static_cast<const Graph&>(recording);
    require_running();
    check(&graph.stream == this, "a recording is replayed on another stream");
    gpu_.count(&SimulationLog::replays);
    gpu_.run(graph.nodes, handle_);
  }
  double time_replay(const Recording& recording) override {
    gpu_.count(&SimulationLog::timings);
    double seconds = 0;
    for (const Node& node : static_cast<const Graph&>(recording).nodes) seconds += node.seconds;
    return seconds;
  }

  bool is_being_captured() override { return gpu_.capture_of(handle_) != nullptr; }
  void hold_up(GpuStream& other) override {
    require_running();
    static_cast<HostStream&>(other).require_running();
  }
  void synchronize() override { require_running(); }
  bool take_fault() override { return std::exchange(fault_, 0) != 0; }
  void* native_handle() override { return handle_; }

 private:
  struct Graph final : Recording {
    explicit Graph(const HostStream& stream) : stream(stream), gpu(stream.gpu_) {}

    void redirect_copy(size_t number, void* target, const void* source, size_t bytes) override {
      nodes[copies.at(number)] = copy_within(gpu, target, source, bytes);
    }

    const HostStream& stream;
    HostGpu& gpu;
    Nodes nodes;
    std::vector<size_t> copies;
  };

  static Node copy_within(HostGpu& gpu, void* target, const void* source, size_t bytes) {
    return {"copy", [=, &gpu] {
              check(gpu.memory.holds(target, bytes) && gpu.memory.holds(source, bytes),
                    "a copy names memory that is not the device's");
              std::memcpy(target, source, bytes);
            }};
  }

  void transfer(const std::string& kind, void* target, const void* source, size_t bytes) {
    const void* const on_host = kind == "upload" ? source : target;
    check(gpu_.memory.holds(kind == "upload" ? target : source, bytes) && !gpu_.memory.holds(on_host),
          "a copy confuses the host's memory with the device's");
    if (!is_being_captured() && (!recording_ || gpu_.pinned.holds(on_host, bytes)))
      return submit({kind, [=] { std::memcpy(target, source, bytes); }});
    fail(ErrorCode::kInternal, "a graph would name memory of the host that is not pinned");
  }

  void require_running() {
    if (recording_ || is_being_captured()) fail(ErrorCode::kInternal, "the call is not allowed during a capture");
  }

  void submit(Node node) {
    if (Nodes* const graph = recording_ ? &recording_->nodes : gpu_.capture_of(handle_))
      return graph->push_back(std::move(node));
    gpu_.run({&node, 1}, handle_);
  }

  HostGpu& gpu_;
  void* handle_;
  int fault_ = 0;
  std::unique_ptr<Graph> recording_;
};

std::unique_ptr<GpuStream> HostGpu::make_stream(std::optional<void*> native_handle) {
  return std::make_unique<HostStream>(*this, native_handle);
}

}  // namespace

std::unique_ptr<SimulatedGpu> make_simulated_gpu() { return std::make_unique<HostGpu>(); }

}  // namespace ferrule::cuda
