#include "ferrule/version.h"

namespace ferrule {

std::string_view version() { return FERRULE_VERSION; }

}  // namespace ferrule
