// The plain, obvious back end that the others are tested against.
#pragma once

#include <memory>

#include "backend/backend.h"

namespace tokspur {

// Sums in double precision, and keeps keys and values as float32.
std::unique_ptr<Backend> make_reference_backend(Ledger& ledger);

}  // namespace tokspur
