// The one device that there is to choose, the CPU, and the lists of keys and values that describe devices.
#include "objects.h"

namespace ferrule::ort {
namespace {

/// It stands for both the hardware and its provider.
struct CpuDevice {};

constexpr CpuDevice kCpuDevice;

struct KeyValuePairs {
  /// Makes the keys and the values point into the entries.
  void refresh() {
    keys.clear();
    values.clear();
    for (const auto& [key, value] : entries) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }

  Entries entries{};
  std::vector<const char*> keys{};
  std::vector<const char*> values{};
};

const KeyValuePairs* no_pairs() {
  static const KeyValuePairs& pairs = *new KeyValuePairs;
  return &pairs;
}

void list_pairs(const KeyValuePairs* pairs, const char* const** keys, const char* const** values, size_t* count) {
  if (!pairs || !keys || !values || !count) return;
  *keys = pairs->keys.data();
  *values = pairs->values.data();
  *count = pairs->keys.size();
}

void add_pair_slots(Table& table) {
  table.add("CreateKeyValuePairs", [] { return std::make_unique<KeyValuePairs>(); });
  table.add_release<KeyValuePairs>("ReleaseKeyValuePairs");
  table.add("AddKeyValuePair", [](KeyValuePairs& pairs, std::string_view key, std::string_view value) {
    if (!key.empty()) pairs.entries[std::string(key)] = value;
    pairs.refresh();
  });
  table.add("RemoveKeyValuePair", [](KeyValuePairs& pairs, std::string_view key) {
    pairs.entries.erase(std::string(key));
    pairs.refresh();
  });
  table.add_as_it_is(
      "GetKeyValue", +[](const KeyValuePairs* pairs, const char* key) {
        return pairs ? entry_or_null(pairs->entries, key) : nullptr;
      });
  table.add_as_it_is("GetKeyValuePairs", list_pairs);
  table.add("GetSessionOptionsConfigEntries", [](const SessionOptions& options) {
    auto pairs = std::make_unique<KeyValuePairs>();
    pairs->entries = options.entries;
    pairs->refresh();
    return pairs;
  });
}

}  // namespace

void add_device_slots(Table& table) {
  add_pair_slots(table);
  table.add("GetEpDevices", [](const Environment&, const CpuDevice* const*& devices) {
    static constexpr std::array kDevices{&kCpuDevice};
    devices = kDevices.data();
    return kDevices.size();
  });
  table.add_as_it_is("EpDevice_EpName", +[] { return "CPUExecutionProvider"; });
  table.add_as_it_is("EpDevice_EpVendor", +[] { return "Ferrule"; });
  table.add_as_it_is("EpDevice_Device", +[] { return &kCpuDevice; });
  table.add_as_it_is("EpDevice_MemoryInfo", cpu_memory);
  table.add_as_it_is("HardwareDevice_Vendor", +[] { return ""; });
  for (const Table::Slot slot :
       std::initializer_list<Table::Slot>{"EpDevice_EpMetadata", "EpDevice_EpOptions", "HardwareDevice_Metadata"})
    table.add_as_it_is(slot, no_pairs);
  for (const Table::Slot slot :
       std::initializer_list<Table::Slot>{"HardwareDevice_Type", "HardwareDevice_VendorId", "HardwareDevice_DeviceId"})
    table.add_as_it_is(slot, +[] { return 0; });
  // Every choice among the devices, and every policy, comes to the same.
  table.add("SessionOptionsAppendExecutionProvider_V2", [](SessionOptions&, const Environment&) {});
  table.add("SessionOptionsSetEpSelectionPolicy", [](SessionOptions&, int) {});
}

}  // namespace ferrule::ort
