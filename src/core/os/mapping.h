#pragma once

#include "core/os/files.h"

namespace ferrule {

/// Takes the pages of a mapped file out of the process's resident memory, until they are read again. Reading one byte
/// can bring in 2 MB. Contents that are not mapped are left alone.
void drop_resident_pages(const FileContents& contents);

}  // namespace ferrule
