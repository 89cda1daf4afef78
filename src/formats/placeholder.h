#pragma once

#include "base/mapped_file.h"

namespace tokspur {

// Throws FileError for what a failed download leaves in a file's place: nothing, a Git LFS pointer
// or a web page.
void refuse_placeholder(const MappedFile& file);

}  // namespace tokspur
