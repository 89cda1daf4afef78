// The fastest kernel variants for each shape of matrix: timed when the shape is first met on this
// GPU, and kept in the user's cache folder.
#pragma once

#include <map>
#include <string>

#include "backend/gpu/variants.h"
#include "runtime/device_cache_file.h"

namespace tokspur {

class AutotuneCache {
 public:
  using ByShape = std::map<std::string, std::string>;  // KernelConfig::text() by MatmulShape::name

  AutotuneCache(const std::string& tier, const DeviceFacts& facts);

  // An Autotuner. It gives one shape the same config each time.
  KernelConfig config_for(const MatmulShape& shape, const Stopwatch& stopwatch);

  const ByShape& kept() const { return kept_; }
  const ByShape& used() const { return used_; }

 private:
  KernelConfig timed_config(const MatmulShape& shape, const Stopwatch& stopwatch);

  DeviceCacheFile file_;
  ByShape kept_;
  ByShape used_;
  bool has_timed_ = false;
};

}  // namespace tokspur
