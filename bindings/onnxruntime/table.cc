// The entry point, statuses, and the slots that are not implemented.
#include "table.h"

#include <cstdio>
#include <utility>

#include "ferrule/error.h"

namespace ferrule::ort {
namespace {

Status* const kOutOfMemory = new Status(kFail, "out of memory");

Status* make_status(int code, const char* message) noexcept {
  try {
    return new Status(code, message ? message : "");
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  }
}

int code_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument: return kInvalidArgument;
    case ErrorCode::kInvalidModel: return kInvalidProtobuf;
    case ErrorCode::kUnsupported: return kNotImplemented;
    case ErrorCode::kFile: return kNoSuchFile;
    default: return kFail;
  }
}

constexpr auto kNames = [] {
  std::array<std::string_view, Table::kSize> names;
  std::string_view rest = kSlotNames;
  for (std::string_view& name : names) {
    name = rest.substr(0, rest.find(' '));
    rest.remove_prefix(name.size() + 1);
  }
  return names;
}();

bool returns_status(std::string_view name) {
  if (name.starts_with("Release")) return name == "ReleaseSharedAllocator";
  return (" " + std::string(kSlotsWithoutStatus)).find(" " + std::string(name) + " ") == std::string::npos;
}

[[gnu::noinline]] Status* refusal(size_t position) noexcept {
  try {
    throw Status(kNotImplemented, std::string(kNames[position]) + " is not implemented in Ferrule");
  } catch (...) {
    return current_status();
  }
}

// These two ignore their arguments, which every calling convention that we run on allows.
template <size_t kPosition>
Status* refuse() {
  return refusal(kPosition);
}

void* nothing() { return nullptr; }

// The table of another interface, of which nothing is served. Bindings copy it when they start, so it must be there.
template <const std::string_view& kName>
const void* unserved_interface() {
  static const auto kFunctions = [] {
    std::array<Status* (*)(), 256> functions{};
    functions.fill([]() noexcept { return make_status(kNotImplemented, kName.data()); });
    return functions;
  }();
  return kFunctions.data();
}

constexpr std::string_view kNoCompileApi =
    "OrtCompileApi is not implemented in Ferrule; `ferrule build` writes engine files";
constexpr std::string_view kNoModelEditorApi = "OrtModelEditorApi is not implemented in Ferrule";
constexpr std::string_view kNoEpApi = "OrtEpApi is not implemented in Ferrule";
constexpr std::string_view kNoInteropApi = "OrtInteropApi is not implemented in Ferrule";

Table make_table() {
  Table table;
  table.add_as_it_is("CreateStatus", +[](int code, const char* message) { return make_status(code, message); });
  table.add_as_it_is("GetErrorCode", +[](const Status* status) { return status ? status->code : 0; });
  table.add_as_it_is("GetErrorMessage", +[](const Status* status) { return status ? status->what() : ""; });
  table.add_as_it_is("ReleaseStatus", +[](Status* status) { delete (status == kOutOfMemory ? nullptr : status); });
  table.add_as_it_is("GetBuildInfoString", +[]() -> const char* { return "Ferrule " FERRULE_VERSION; });
  table.add_as_it_is("GetCompileApi", unserved_interface<kNoCompileApi>);
  table.add_as_it_is("GetModelEditorApi", unserved_interface<kNoModelEditorApi>);
  table.add_as_it_is("GetEpApi", unserved_interface<kNoEpApi>);
  table.add_as_it_is("GetInteropApi", unserved_interface<kNoInteropApi>);
  for (const auto add : {add_memory_slots, add_option_slots, add_provider_slots, add_type_slots, add_value_slots,
                         add_session_slots, add_run_slots, add_device_slots, add_operator_slots, add_kernel_slots})
    add(table);
  return table;
}

const void* api_of(uint32_t version) {
  static const Table table = make_table();
  if (version >= 1 && version <= Table::kNewestVersion) return table.functions();
  std::fprintf(
      stderr,
      "ferrule: error: this program asks for version %u of ONNX Runtime's interface, and Ferrule serves 1 to %u\n",
      version, Table::kNewestVersion);
  return nullptr;
}

}  // namespace

Status* current_status() noexcept {
  try {
    throw;
  } catch (const Status& status) {
    return make_status(status.code, status.what());
  } catch (const Error& error) {
    return make_status(code_for(error.code()), error.what());
  } catch (const std::exception& error) {
    return make_status(kFail, error.what());
  } catch (...) {
    return make_status(kFail, "a callback has thrown an exception");
  }
}

void succeed(ferrule_error* error) {
  const std::unique_ptr<ferrule_error, void (*)(ferrule_error*)> owner(error, ferrule_error_release);
  if (error) throw Status(code_for(static_cast<ErrorCode>(ferrule_error_code(error))), ferrule_error_message(error));
}

void succeed(Status* status) {
  if (status == nullptr) return;
  const std::unique_ptr<Status> owner(status == kOutOfMemory ? nullptr : status);
  throw Status(status->code, status->what());
}

Table::Table() {
  const auto refusals = []<size_t... kPositions>(std::index_sequence<kPositions...>) {
    return std::array<Status* (*)(), kSize>{&refuse<kPositions>...};
  }(std::make_index_sequence<kSize>());
  for (size_t i = 0; i < kSize; ++i) {
    functions_[i] =
        returns_status(kNames[i]) ? reinterpret_cast<Function>(refusals[i]) : reinterpret_cast<Function>(nothing);
  }
}

const ApiBase& api_base() {
  static constexpr ApiBase kBase{api_of, [] { return "1.32.0"; }};
  return kBase;
}

}  // namespace ferrule::ort
