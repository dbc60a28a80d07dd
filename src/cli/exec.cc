// `ferrule exec`: runs a program with our libonnxruntime.so in the place of the original.
#include "cli/commands.h"
#include "core/check.h"
#include "core/os/paths.h"
#include "core/os/replace_process.h"
#include "core/os/shared_library.h"

namespace ferrule::cli {

int exec_program([[maybe_unused]] const std::vector<std::string>& command) {
#ifdef __linux__
  for (const std::filesystem::path& own : os::own_folders()) {
    // As it is built, and as it is installed.
    for (const auto& folder : {own, own.parent_path() / FERRULE_LIBRARY_FOLDER / "ferrule"}) {
      const std::filesystem::path redirect = folder / "onnxruntime" / "libferrule_redirect.so";
      if (std::filesystem::exists(redirect)) os::replace_process(command, "LD_AUDIT", path_text(redirect));
    }
  }
  fail(ErrorCode::kFile,
       "this installation has no libonnxruntime.so; `cmake --install` of a build puts one in {}/ferrule/onnxruntime",
       FERRULE_LIBRARY_FOLDER);
#else
  fail(ErrorCode::kUnsupported,
       "only Linux can redirect a program's libraries; put the library in {}/ferrule/onnxruntime in the place of the "
       "program's own",
       FERRULE_LIBRARY_FOLDER);
#endif
}

}  // namespace ferrule::cli
