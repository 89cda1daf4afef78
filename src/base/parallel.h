// Threads for one-off work, such as repacking weights at load.
#pragma once

#include <cstddef>
#include <functional>

namespace tokspur {

// The processors that this process may run on.
unsigned usable_processors();

// Calls body(i) for every i below `count`, on all usable processors, and rethrows the first error.
void parallel_for(size_t count, const std::function<void(size_t)>& body);

}  // namespace tokspur
