// The commands, and their options. Each returns the process's exit status, or throws Error.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "backend/layers.h"
#include "formats/quantize.h"
#include "server/api.h"
#include "server/http/server.h"
#include "speculation/acceptance.h"

namespace tokspur {

struct Agent;
struct ServedModel;

enum class DeviceChoice : uint8_t { automatic, cpu, gpu };

// Zero, empty and absent leave the choice to us.
struct ModelOptions {
  std::string model;
  std::string draft;
  std::string chat_template;  // a file, to use in place of the model's own template
  DeviceChoice device = DeviceChoice::automatic;
  unsigned threads = 0;
  uint32_t context = 0;
  Quantize quantize = Quantize::none;
  uint64_t max_memory = 0;
  Speculate speculate = Speculate::automatic;
  KvType kv_type = KvType::floats;
  std::string cache_dir;
  std::optional<uint64_t> cache_disk;  // 0 is none
};

struct RunOptions {
  std::vector<std::string> words;  // of the prompt
  std::optional<float> temperature;
  std::optional<uint32_t> max_tokens;
  std::optional<int64_t> seed;
  ThinkingDefaults thinking;
};

struct LaunchOptions {
  const Agent* agent = nullptr;
  std::vector<std::string> arguments;  // the agent's
  ModelOptions model;
  ThinkingDefaults thinking;
  std::set<std::string> given;  // the long names of our flags on the command line
};

// Each size is measured at each depth. A size of 0 is left out.
struct BenchOptions {
  std::vector<uint32_t> prefill = {512};
  std::vector<uint32_t> decode = {64};
  std::vector<uint32_t> verify = {8, 32};
  std::vector<uint32_t> depths = {0};
  bool quick_depth = false;  // reach a depth by copying one page, not by reading tokens
  uint32_t repeats = 5;
  bool json = false;
};

struct PerplexityOptions {
  std::string file;
  uint32_t window = 512;  // tokens
};

// What the process does while its server answers. The result is the exit status.
using WhileServing = std::function<int(uint16_t port, const ServedModel&)>;

// Without `work`, it serves until it is interrupted.
int serve_command(const ModelOptions& model, const ServerOptions& options,
                  const ThinkingDefaults& thinking = {}, const WhileServing& work = nullptr);
// Calls `serve` if no server is running at `address`.
int launch_command(const LaunchOptions& options, const ServerOptions& address,
                   const std::function<int(const WhileServing&)>& serve);
int run_command(const ModelOptions& model, const RunOptions& options);
// With `force`, even a model that cannot run here.
int pull_command(const ModelOptions& model, bool force);
int models_command(const ModelOptions& options, const std::vector<std::string>& folders, bool json);
int doctor_command(std::string_view version);
int bench_command(const ModelOptions& model, const BenchOptions& options);
int perplexity_command(ModelOptions model, const PerplexityOptions& options, bool json);

}  // namespace tokspur
