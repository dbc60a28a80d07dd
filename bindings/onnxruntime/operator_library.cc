// Registering custom operators, one by one or from libraries.
#include "operator_library.h"

#include "core/os/paths.h"
#include "core/os/shared_library.h"
#include "custom_op.h"

namespace ferrule::ort {
namespace {

using Registration = Status*(SessionOptions*, const ApiBase*);

os::SharedLibrary open_library(const std::filesystem::path& path) {
  try {
    return os::SharedLibrary(path);
  } catch (const Error& error) {
    throw Status(kFail, error.what());
  }
}

void register_library(SessionOptions& options, const std::filesystem::path& path) {
  auto* const registration = open_library(path).function<Registration>("RegisterCustomOps");
  if (registration == nullptr)
    throw Status(kFail, "'" + path_text(path) + "' is no library of operators: it lacks RegisterCustomOps");
  succeed(registration(&options, &api_base()));
}

}  // namespace

std::vector<CustomOperator> load_operator_library(const std::filesystem::path& path, const Logger& logger) {
  SessionOptions options;
  try {
    register_library(options, path);
  } catch (const Status& status) {
    fail(ErrorCode::kUnsupported, "{}", status.what());
  }
  return operators_of(options.domains, logger);
}

void add_operator_slots(Table& table) {
  table.add("CreateCustomOpDomain",
            [](std::string_view name) { return std::make_unique<OperatorDomain>(OperatorDomain{std::string(name)}); });
  table.add_release<OperatorDomain>("ReleaseCustomOpDomain");
  table.add("CustomOpDomain_Add", [](OperatorDomain& domain, const CustomOp& op) { domain.operators->push_back(&op); });
  table.add("AddCustomOpDomain",
            [](SessionOptions& options, const OperatorDomain& domain) { options.domains.push_back(domain); });
  table.add("RegisterCustomOpsLibrary_V2",
            [](SessionOptions& options, const std::filesystem::path& path) { register_library(options, path); });
  // The caller closes the handle, so the library is opened once more for that.
  table.add("RegisterCustomOpsLibrary", [](SessionOptions& options, std::string_view path) {
    register_library(options, path_named(path));
    return open_library(path_named(path)).handle();
  });
  table.add("RegisterCustomOpsUsingFunction", [](SessionOptions& options, const char* name) {
    auto* const registration = os::SharedLibrary::of_program().function<Registration>(not_null(name));
    if (registration == nullptr) throw Status(kFail, "the program exports no function '" + std::string(name) + "'");
    succeed(registration(&options, &api_base()));
  });
}

}  // namespace ferrule::ort
