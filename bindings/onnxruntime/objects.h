// What stands behind ONNX Runtime's opaque handles. Only the layout of Allocator is seen by callers.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "c/handles.h"
#include "table.h"

namespace ferrule::ort {

/// Takes a new handle from a function of ferrule.h whose last argument is where to put it.
template <class Handle, class... Params, class... Args>
std::shared_ptr<Handle> make_handle(void (*release)(Handle*), ferrule_error* (*create)(Params...), Args... arguments) {
  Handle* handle = nullptr;
  succeed(create(arguments..., &handle));
  return {handle, release};
}

template <class T>
std::span<T> array_of(T* first, size_t count) {
  return {count == 0 ? first : not_null(first), count};
}

struct MemoryInfo {
  /// What is asked for as pinned is ordinary memory of the host's, since each stream stages its uploads itself.
  enum class Kind : uint8_t { kCpu, kCuda, kCudaPinned };

  bool is_on_gpu() const { return kind == Kind::kCuda && memory_type == 0; }
  /// Throws if there is no such GPU.
  Device device() const;

  int allocator_type = 0;
  int id = 0;
  int memory_type = 0;
  Kind kind = Kind::kCpu;

  friend bool operator==(const MemoryInfo&, const MemoryInfo&) = default;
};

struct Allocator {
  uint32_t version;
  void* (*allocate)(Allocator*, size_t);
  void (*free)(Allocator*, void*);
  const MemoryInfo* (*info)(const Allocator*);
  std::array<void*, 4> later_functions;

  template <class T>
  T* array(size_t count) {
    if (count == 0) return nullptr;
    void* const memory = allocate(this, count * sizeof(T));  // NOLINT(bugprone-sizeof-expression): T may be a pointer.
    if (memory == nullptr) throw std::bad_alloc();
    return static_cast<T*>(memory);
  }
  char* copy(std::string_view text);
};

Allocator* default_allocator();
/// They last until the process ends.
Allocator* allocator_of(Device device);
const MemoryInfo* memory_of(Device device);
inline const MemoryInfo* cpu_memory() { return memory_of(Device()); }

inline bool is_cpu_provider(std::string_view name) { return name == "CPU" || name == "CPUExecutionProvider"; }

inline void require_cpu_provider(std::string_view name) {
  if (!is_cpu_provider(name))
    throw Status(kNotImplemented, "the provider " + std::string(name) + " is not implemented in Ferrule");
}

using Entries = std::map<std::string, std::string, std::less<>>;

inline const char* entry_or_null(const Entries& entries, const char* key) {
  const auto found = key ? entries.find(key) : entries.end();
  return found == entries.end() ? nullptr : found->second.c_str();
}

struct LogTarget {
  void (*function)(void* context, int severity, const char* category, const char* id, const char* place,
                   const char* message) = nullptr;
  void* context = nullptr;
  std::string id{};
  int severity = -1;
};

struct ThreadingOptions {
  int intra = 0;
  int inter = 0;
  bool denormal_as_zero = false;
};

struct Environment {
  LogTarget log;
  ThreadingOptions threads{};
  /// Is set while an allocator is registered, for the sessions that ask for that. 0 stands for no limit.
  std::optional<size_t> memory_limit{};
};

struct CustomOp;

/// Options share it, since operators may be added after they have taken it.
struct OperatorDomain {
  std::string name;
  std::shared_ptr<std::vector<const CustomOp*>> operators = std::make_shared<std::vector<const CustomOp*>>();
};

std::vector<CustomOperator> operators_of(std::span<const OperatorDomain> domains, const Logger& logger);

struct SessionOptions {
  /// For `ferrule_options_set`, in order.
  std::vector<std::pair<std::string, std::string>> settings;
  Entries entries;
  LogTarget log;
  ThreadingOptions threads;
  bool has_own_threads = true;
  bool is_parallel = false;
  bool uses_memory_pattern = true;
  std::optional<std::filesystem::path> profile_prefix;
  std::vector<OperatorDomain> domains;
  std::optional<Entries> cuda;  ///< The options of that provider, if it has been appended.
  decltype(Options::initializers) initializers;
  decltype(Options::external_files) external_files;
};

/// Throws if the GPU that the entries name is not there.
void append_cuda_provider(SessionOptions& options, Entries entries);

struct RunOptions {
  std::shared_ptr<ferrule_cancellation> cancellation =
      make_handle(ferrule_cancellation_release, ferrule_cancellation_create);
  Entries entries;
  std::string tag;
  int log_severity = -1;
  int log_verbosity = 0;
};

struct Value {
  std::shared_ptr<ferrule_value> handle;  ///< Null for a bound output that no run has made yet.

  static Value of(ferrule::Value content) {
    return {std::make_shared<ferrule_value>(ferrule_value{std::move(content)})};
  }

  const ferrule_value* get() const { return handle.get(); }
  /// Throws if it is no tensor.
  ferrule_value* tensor() const;
  /// The CPU for all but a tensor that is elsewhere.
  Device device() const;
};

/// Fills a buffer as the functions do that take its size, and leave there the size that is needed.
template <class T>
void copy_out(std::span<const T> items, T* buffer, size_t& size) {
  const size_t room = std::exchange(size, items.size());
  require(buffer == nullptr || room >= size, "the buffer is too small for the result");
  if (buffer) std::ranges::copy(items, buffer);
}

inline void copy_out(const std::string& text, char* buffer, size_t& size) {
  copy_out(std::span(text.c_str(), text.size() + 1), buffer, size);
}

struct Session {
  std::shared_ptr<ferrule_session> handle;
  Device device;                         ///< The most preferred.
  std::filesystem::path profile_path{};  ///< Empty unless it is profiling.
  std::chrono::system_clock::time_point start = std::chrono::system_clock::now();
};

struct TensorInfo {
  int type = 0;
  std::vector<int64_t> shape{};
  std::vector<std::string> axis_names{};
  bool has_shape = true;
};

/// It also stands for the descriptions of sequences, maps and optionals.
struct TypeInfo {
  /// Numbered as ONNX Runtime's kinds of values, of which the first four are also ours.
  static constexpr int kOptional = 6;

  int kind = FERRULE_NONE;
  TensorInfo tensor{};
  int key_type = 0;
  std::shared_ptr<const TypeInfo> content{};
};

TypeInfo type_of(const ferrule_spec& spec);

/// Refuses the types of which ONNX Runtime packs several elements into a byte, since Ferrule does not.
int require_whole_bytes(int type);

}  // namespace ferrule::ort
