// The commands, and their options. Each returns the process's exit status, or throws Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "api/api.h"
#include "formats/quantize.h"
#include "http/server.h"

namespace tokspur {

enum class DeviceChoice : uint8_t { automatic, cpu, gpu };

// Zero and empty leave the choice to us.
struct ModelOptions {
  std::string model;
  DeviceChoice device = DeviceChoice::automatic;
  unsigned threads = 0;
  uint32_t context = 0;
  Quantize quantize = Quantize::none;
  uint64_t max_memory = 0;
};

struct RunOptions {
  std::vector<std::string> words;  // of the prompt
  std::optional<float> temperature;
  std::optional<uint32_t> max_tokens;
  std::optional<int64_t> seed;
};

// Each size is measured at each depth. A size of 0 is left out.
struct BenchOptions {
  std::vector<uint32_t> prefill = {512};
  std::vector<uint32_t> decode = {64};
  std::vector<uint32_t> verify = {8, 32};
  std::vector<uint32_t> depths = {0};
  uint32_t repeats = 5;
  bool json = false;
};

int serve_command(const ModelOptions& model, const ServerOptions& options,
                  const ThinkingDefaults& thinking = {});
int run_command(const ModelOptions& model, const RunOptions& options);
int pull_command(const ModelOptions& model);
int bench_command(const ModelOptions& model, const BenchOptions& options);

}  // namespace tokspur
