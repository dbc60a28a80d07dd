// Allocators, and descriptions of memory.
#include <mutex>
#include <new>

#include "core/device_driver.h"
#include "cuda/load_plugin.h"
#include "objects.h"

namespace ferrule::ort {
namespace {

constexpr std::array kMemoryNames{"Cpu", "Cuda", "CudaPinned"};
constexpr int kArenaAllocator = 1;
constexpr uint32_t kNvidia = 0x10DE;
constexpr std::align_val_t kAlignment{64};

void* allocate(Allocator* /*self*/, size_t bytes) { return operator new(bytes, kAlignment, std::nothrow); }

void deallocate(Allocator* /*self*/, void* memory) { operator delete(memory, kAlignment); }

class GpuAllocator : public Allocator {
 public:
  explicit GpuAllocator(Device device)
      : Allocator{1,
                  take,
                  give_back,
                  [](const Allocator* self) { return &static_cast<const GpuAllocator*>(self)->info_; },
                  {}},
        device_(device),
        info_{kArenaAllocator, cuda_ordinal(device.name()).value_or(0), 0, MemoryInfo::Kind::kCuda} {}

 private:
  static void* take(Allocator* base, size_t bytes) noexcept {
    auto& self = *static_cast<GpuAllocator*>(base);
    try {
      const DeviceBuffer buffer(bytes, self.device_);
      const std::scoped_lock lock(self.mutex_);
      return self.buffers_.emplace(buffer.data(), buffer).first->first;
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  static void give_back(Allocator* base, void* memory) noexcept {
    auto& self = *static_cast<GpuAllocator*>(base);
    const std::scoped_lock lock(self.mutex_);
    self.buffers_.erase(memory);
  }

  Device device_;
  MemoryInfo info_;
  std::mutex mutex_;
  std::map<void*, DeviceBuffer> buffers_;
};

/// Of all that an arena can be told, only its limit means something to Ferrule's memory pool.
struct ArenaConfig {
  size_t limit = 0;
};

void register_allocator(Environment& environment, const ArenaConfig* config) {
  require(!environment.memory_limit, "the environment has an allocator for the CPU already");
  environment.memory_limit = config ? config->limit : 0;
}

std::unique_ptr<ArenaConfig> arena_config(const char* const* keys, const size_t* values, size_t count) {
  constexpr auto kTuningKeys =
      std::to_array<std::string_view>({"arena_extend_strategy", "initial_chunk_size_bytes", "max_dead_bytes_per_chunk",
                                       "initial_growth_chunk_size_bytes", "max_power_of_two_extend_bytes"});
  auto config = std::make_unique<ArenaConfig>();
  for (size_t i = 0; i < count; ++i) {
    const std::string_view key = not_null(not_null(keys)[i]);
    if (key == "max_mem") {
      config->limit = not_null(values)[i];
    } else if (std::ranges::count(kTuningKeys, key) == 0) {
      throw Status(kInvalidArgument, "an arena has no setting '" + std::string(key) + "'");
    }
  }
  return config;
}

void add_arena_slots(Table& table) {
  table.add("CreateArenaCfg", [](size_t limit, int, int, int) { return std::make_unique<ArenaConfig>(limit); });
  table.add("CreateArenaCfgV2", [](const char* const* keys, const size_t* values, size_t count) {
    return arena_config(keys, values, count);
  });
  table.add_release<ArenaConfig>("ReleaseArenaCfg");
  table.add("CreateAndRegisterAllocator", [](Environment& environment, const MemoryInfo&, const ArenaConfig* config) {
    register_allocator(environment, config);
  });
  table.add("CreateAndRegisterAllocatorV2",
            [](Environment& environment, std::string_view provider, const MemoryInfo&, const ArenaConfig* config) {
              require_cpu_provider(provider);
              register_allocator(environment, config);
            });
  table.add("UnregisterAllocator", [](Environment& environment, const MemoryInfo&) {
    require(environment.memory_limit.has_value(), "the environment has no such allocator");
    environment.memory_limit.reset();
  });
}

std::unique_ptr<MemoryInfo> memory_info(std::string_view name, int allocator_type, int id, int memory_type) {
  const auto* const found = std::ranges::find(kMemoryNames, name);
  if (found == kMemoryNames.end())
    throw Status(kNotImplemented, "memory named '" + std::string(name) + "' is not implemented");
  return std::make_unique<MemoryInfo>(allocator_type, id, memory_type,
                                      static_cast<MemoryInfo::Kind>(found - kMemoryNames.begin()));
}

}  // namespace

char* Allocator::copy(std::string_view text) {
  char* const memory = array<char>(text.size() + 1);
  memory[text.copy(memory, text.size())] = '\0';
  return memory;
}

Device MemoryInfo::device() const { return is_on_gpu() ? Device(cuda_name(id)) : Device(); }

const MemoryInfo* memory_of(Device device) {
  static constexpr MemoryInfo kOfCpu;
  return device.is_cpu() ? &kOfCpu : allocator_of(device)->info(allocator_of(device));
}

Allocator* allocator_of(Device device) {
  if (device.is_cpu()) return default_allocator();
  static std::mutex mutex;
  static auto& allocators = *new std::map<std::string_view, GpuAllocator>;
  const std::scoped_lock lock(mutex);
  return &allocators.try_emplace(device.name(), device).first->second;
}

Allocator* default_allocator() {
  static Allocator allocator{1, allocate, deallocate, [](const Allocator*) { return cpu_memory(); }, {}};
  return &allocator;
}

void add_memory_slots(Table& table) {
  add_arena_slots(table);
  table.add("GetAllocatorWithDefaultOptions", [] { return default_allocator(); });
  table.add("CreateAllocator", [](const Session&, const MemoryInfo& info) { return allocator_of(info.device()); });
  table.add("AllocatorAlloc", [](Allocator& allocator, size_t bytes) { return allocator.array<char>(bytes); });
  table.add("AllocatorFree", [](Allocator& allocator, void* memory) { allocator.free(&allocator, memory); });
  table.add("AllocatorGetInfo", [](const Allocator& allocator) { return allocator.info(&allocator); });
  table.add("GetTensorMemoryInfo", [](const Value& value) { return memory_of(value.device()); });

  table.add("CreateCpuMemoryInfo", [](int allocator_type, int memory_type) {
    return std::make_unique<MemoryInfo>(allocator_type, 0, memory_type);
  });
  table.add("CreateMemoryInfo", [](std::string_view name, int allocator_type, int id, int memory_type) {
    return memory_info(name, allocator_type, id, memory_type);
  });
  table.add("CreateMemoryInfo_V2", [](std::string_view name, int device_type, uint32_t vendor, int id,
                                      int is_host_accessible, size_t /*alignment*/, int allocator_type) {
    const bool is_cuda = device_type == 1 && vendor == kNvidia;
    return memory_info(device_type == 0          ? "Cpu"
                       : !is_cuda                ? name
                       : is_host_accessible != 0 ? "CudaPinned"
                                                 : "Cuda",
                       allocator_type, id, 0);
  });
  table.add_release<MemoryInfo>("ReleaseMemoryInfo");
  table.add("CompareMemoryInfo", [](const MemoryInfo& a, const MemoryInfo& b) { return a == b ? 0 : -1; });
  table.add("MemoryInfoGetName",
            [](const MemoryInfo& info) { return kMemoryNames.at(static_cast<size_t>(info.kind)); });
  table.add("MemoryInfoGetId", [](const MemoryInfo& info) { return info.id; });
  table.add("MemoryInfoGetMemType", [](const MemoryInfo& info) { return info.memory_type; });
  table.add("MemoryInfoGetType", [](const MemoryInfo& info) { return info.allocator_type; });
  table.add_as_it_is("MemoryInfoGetDeviceMemType", +[](const MemoryInfo*) { return 0; });
  table.add_as_it_is(
      "MemoryInfoGetVendorId",
      +[](const MemoryInfo* info) { return info && info->kind != MemoryInfo::Kind::kCpu ? kNvidia : 0; });
  const auto all_on_its_device = [](const Session& session, const MemoryInfo** infos, size_t count) {
    std::ranges::fill(array_of(infos, count), memory_of(session.device));
  };
  table.add("SessionGetMemoryInfoForInputs", all_on_its_device);
  table.add("SessionGetMemoryInfoForOutputs", all_on_its_device);
  table.add_as_it_is(
      "MemoryInfoGetDeviceType", +[](const MemoryInfo* info, int* device_type) {
        if (device_type) *device_type = info && info->is_on_gpu() ? 1 : 0;
      });
}

}  // namespace ferrule::ort
