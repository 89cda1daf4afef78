#include "base/error.h"

#include <cstdio>
#include <cstdlib>

#include "base/standard_streams.h"

namespace tokspur {

void assertion_failed(const char* condition, const char* file, int line) {
  if (standard_error_has_room(std::chrono::seconds(1))) {
    std::fprintf(stderr, "tokspur: internal error at %s:%d: expected %s\n", file, line, condition);
  }
  std::abort();
}

}  // namespace tokspur
