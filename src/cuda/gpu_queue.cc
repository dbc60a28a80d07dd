#include "cuda/gpu_queue.h"

#include <list>

#include "core/check.h"
#include "core/scope_exit.h"
#include "ferrule/logger.h"

namespace ferrule::cuda {
namespace {

// A graph names memory by its address. Contexts that take turns have arenas and streams of their own.
constexpr size_t kMostGraphs = 4;
// Work that exchanges more is not bound by its launches, and a second copy of that memory is not worth having.
constexpr size_t kMostStandInBytes = size_t{16} << 20;
// A single launch is too short for the GPU's timer.
constexpr int kTimedLaunches = 8;

}  // namespace

/// Repeatable work as one CUDA graph. Memory on the host, and memory that has been seen to move, has a stand-in there.
/// The graph itself copies between a stand-in and the device's memory, and the host between one and its own.
class GpuQueue::Graph {
 public:
  using Exchanges = std::span<const Repetition::Exchange>;

  Graph(const GpuQueue& queue, const Repetition& repetition) : stream_(queue.stream_), arena_(repetition.arena) {
    for (const Repetition::Exchange& exchange : repetition.exchanges)
      ports_.push_back({*exchange.address, exchange.is_on_host});
  }

  bool serves(const GpuQueue& queue, const Repetition& repetition) const {
    return arena_ == repetition.arena && stream_.lock() == queue.stream_;
  }

  void run(GpuQueue& queue, const Repetition& repetition, FunctionRef<void()> work) {
    const Exchanges exchanges = repetition.exchanges;
    size_t stand_in_bytes = 0;
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (*exchanges[i].address != ports_[i].address && !std::exchange(ports_[i].moves, true)) recording_.reset();
      if (ports_[i].moves) stand_in_bytes += exchanges[i].bytes;
    }
    if (has_failed_ || stand_in_bytes > kMostStandInBytes) return work();
    if (recording_ && !try_to_redirect(exchanges)) recording_.reset();
    try {
      if (!recording_) record(queue, exchanges, work);
    } catch (const Error& error) {
      has_failed_ = true;
      ports_.clear();
      work();  // It throws again if recording was not the cause.
      return repetition.logger.log(
          Severity::kWarning,
          format_text("a CUDA graph could not be made, so kernels are launched one by one: {}", error.what()));
    }
    replay(queue, exchanges);
  }

 private:
  struct Port {
    std::byte* address;  // As the recording has it.
    bool moves;
    std::shared_ptr<std::byte> stand_in{};
    size_t copy_in = 0;
    size_t copy_out = 0;
  };

  void record(GpuQueue& queue, Exchanges exchanges, FunctionRef<void()> work) {
    for (size_t i = 0; i < ports_.size(); ++i) ports_[i].address = *exchanges[i].address;
    const ScopeExit restore([&] {
      for (size_t i = 0; i < ports_.size(); ++i) *exchanges[i].address = ports_[i].address;
    });
    for_each_stand_in(exchanges, [&](Port& port, const Repetition::Exchange& exchange) {
      if (!port.stand_in)
        port.stand_in =
            exchange.is_on_host ? queue.gpu_.allocate_pinned(exchange.bytes) : queue.gpu_.allocate(exchange.bytes);
      if (!port.stand_in) fail(ErrorCode::kOutOfMemory, "there is no memory for a copy of its inputs and outputs");
      *exchange.address = port.stand_in.get();
    });
    size_t copies = 0;
    recording_ = queue.record([&] {
      for_each_stand_in(exchanges, [&](Port& port, const Repetition::Exchange& exchange) {
        if (exchange.is_on_host || !exchange.comes_in) return;
        queue.stream_->copy(port.stand_in.get(), port.address, exchange.bytes);
        port.copy_in = copies++;
      });
      work();
      for_each_stand_in(exchanges, [&](Port& port, const Repetition::Exchange& exchange) {
        if (exchange.is_on_host || !exchange.goes_out) return;
        queue.stream_->copy(port.address, port.stand_in.get(), exchange.bytes);
        port.copy_out = copies++;
      });
    });
  }

  // CUDA refuses memory of another kind than the graph was made with.
  bool try_to_redirect(Exchanges exchanges) {
    try {
      for_each_stand_in(exchanges, [&](Port& port, const Repetition::Exchange& exchange) {
        std::byte* const address = *exchange.address;
        if (exchange.is_on_host || address == port.address) return;
        if (exchange.comes_in) recording_->redirect_copy(port.copy_in, port.stand_in.get(), address, exchange.bytes);
        if (exchange.goes_out) recording_->redirect_copy(port.copy_out, address, port.stand_in.get(), exchange.bytes);
        port.address = address;
      });
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void replay(GpuQueue& queue, Exchanges exchanges) {
    bool has_results_for_host = false;
    for_each_stand_in(exchanges, [&](const Port& port, const Repetition::Exchange& exchange) {
      if (!exchange.is_on_host) return;
      if (waits_at_replay_ == queue.waits_) queue.wait_for_stream();  // The last replay may still be reading it.
      if (exchange.comes_in) std::memcpy(port.stand_in.get(), *exchange.address, exchange.bytes);
      has_results_for_host |= exchange.goes_out;
    });
    queue.is_idle_ = false;
    waits_at_replay_ = queue.waits_;
    queue.stream_->replay(*recording_);
    if (!has_results_for_host) return;
    queue.synchronize();
    for_each_stand_in(exchanges, [](const Port& port, const Repetition::Exchange& exchange) {
      if (exchange.is_on_host && exchange.goes_out) std::memcpy(*exchange.address, port.stand_in.get(), exchange.bytes);
    });
  }

  void for_each_stand_in(Exchanges exchanges, FunctionRef<void(Port&, const Repetition::Exchange&)> visit) {
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (ports_[i].moves) visit(ports_[i], exchanges[i]);
    }
  }

  std::weak_ptr<GpuStream> stream_;
  const std::byte* arena_;
  std::vector<Port> ports_;
  std::unique_ptr<GpuStream::Recording> recording_;
  std::optional<uint64_t> waits_at_replay_;
  bool has_failed_ = false;
};

void GpuQueue::launch(const KernelLaunch& kernel) {
  const std::scoped_lock lock(mutex_);
  is_idle_ = false;
  stream_->launch(kernel);
}

bool GpuQueue::try_launch(const LibraryCall& call) {
  const std::scoped_lock lock(mutex_);
  is_idle_ = false;
  return stream_->try_launch(call);
}

// As a graph, so that what the host spends on a launch does not count.
std::optional<double> GpuQueue::time(const LibraryCall& call) {
  const std::scoped_lock lock(mutex_);
  if (!try_launch(call)) return std::nullopt;
  const std::unique_ptr<GpuStream::Recording> recording = record([&] {
    for (int i = 0; i < kTimedLaunches; ++i) try_launch(call);
  });
  stream_->replay(*recording);
  return std::min(stream_->time_replay(*recording), stream_->time_replay(*recording)) / kTimedLaunches;
}

void GpuQueue::copy(Direction direction, void* target, const void* source, size_t bytes) {
  if (bytes == 0) return;
  const std::scoped_lock lock(mutex_);
  check(direction == Direction::kWithinDevice || !is_being_captured(),
        "the stream is being captured, so nothing can be copied between the host and the GPU");
  is_idle_ = false;
  switch (direction) {
    case Direction::kToDevice: return stream_->upload(target, source, bytes);
    case Direction::kToHost: return stream_->download(target, source, bytes);
    case Direction::kWithinDevice: return stream_->copy(target, source, bytes);
  }
}

void GpuQueue::wait_for_stream() {
  stream_->synchronize();
  is_idle_ = true;
  ++waits_;
}

void GpuQueue::synchronize() {
  const std::scoped_lock lock(mutex_);
  if (is_recording_) return;  // A replay waits at its end instead.
  check(!is_being_captured(), "the stream is being captured, so it cannot be waited for");
  wait_for_stream();
  check(!stream_->take_fault(), "an index, a class or the length of a sequence was out of range on the GPU");
}

void GpuQueue::drain() {
  const std::scoped_lock lock(mutex_);
  if (!is_being_captured()) wait_for_stream();
}

void GpuQueue::wait_for(Queue& other) {
  auto& earlier = dynamic_cast<GpuQueue&>(other);
  if (&earlier == this) return;
  const std::scoped_lock lock(mutex_, earlier.mutex_);
  if (earlier.is_idle_ || earlier.is_being_captured()) return;
  // A capture cannot depend on work outside it.
  is_being_captured() ? earlier.wait_for_stream() : earlier.stream_->hold_up(*stream_);
}

bool GpuQueue::is_being_captured() {
  const std::scoped_lock lock(mutex_);
  return !is_recording_ && stream_->is_being_captured();
}

std::unique_ptr<GpuStream::Recording> GpuQueue::record(FunctionRef<void()> work) {
  stream_->begin_recording();
  is_recording_ = true;
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  is_recording_ = false;
  std::unique_ptr<GpuStream::Recording> recording;
  try {
    recording = stream_->end_recording();
  } catch (const Error&) {
    if (!failure) throw;
  }
  if (failure) std::rethrow_exception(failure);
  return recording;
}

// The first run lets the libraries choose their algorithms and load them. The second is recorded.
void GpuQueue::run_repeatable(const Repetition& repetition, FunctionRef<void()> work) {
  const std::scoped_lock lock(mutex_);
  if (is_being_captured()) return work();
  if (!repetition.recordings) repetition.recordings = std::make_shared<std::list<Graph>>();
  auto& graphs = *static_cast<std::list<Graph>*>(repetition.recordings.get());  // The latest first.
  const auto found = std::ranges::find_if(graphs, [&](const Graph& graph) { return graph.serves(*this, repetition); });
  if (found != graphs.end()) {
    graphs.splice(graphs.begin(), graphs, found);
    return found->run(*this, repetition, work);
  }
  work();
  if (graphs.size() == kMostGraphs) graphs.pop_back();
  graphs.emplace_front(*this, repetition);
}

bool GpuQueue::draw_tokens(std::span<const TokenDraw> draws, int64_t vocabulary) {
  if (vocabulary > INT32_MAX) return false;
  while (!draws.empty()) {
    Sample kernel{std::min<int64_t>(std::ssize(draws), Sample::kMostDraws), vocabulary, {}};
    std::copy_n(draws.begin(), kernel.draw_count, kernel.draws.begin());
    launch(kernel);
    draws = draws.subspan(kernel.draw_count);
  }
  return true;
}

bool GpuQueue::optimize(const OptimizerStep& step) {
  if (step.count > 0) launch(Optimize{step});
  return true;
}

}  // namespace ferrule::cuda
