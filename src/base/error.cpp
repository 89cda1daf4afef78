#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace tokspur {

void assertion_failed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "tokspur: internal error at %s:%d: expected %s\n", file, line, condition);
  std::abort();
}

}  // namespace tokspur
