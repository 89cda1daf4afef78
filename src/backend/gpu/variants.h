// Which kernel multiplies a matrix, by phase and token count.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "backend/gpu/device.h"

namespace tokspur {

// The variants of a phase give the same bytes, except that the packed ones agree only with each
// other. `usual` is a rule that suits an H100.
enum class Variant : uint8_t {
  usual,
  decode8,
  decode16,
  decode32,
  packed2,
  packed4,
  prefill_narrow,
  prefill_wide,
};

std::string_view name_of(Variant variant);

// Token counts above the range before, and up to `most`. Beyond the last, the GPU is full anyway.
struct TokenRange {
  Phase phase;
  uint32_t most;
};
inline constexpr std::array<TokenRange, 5> kTokenRanges = {{{Phase::decode, 8},
                                                            {Phase::decode, 16},
                                                            {Phase::prefill, 64},
                                                            {Phase::prefill, 256},
                                                            {Phase::prefill, 1024}}};

// Those that can serve the range. The first is the one to beat.
std::vector<Variant> candidates_for(TokenRange range, bool packed);

// A variant for each of kTokenRanges. Either all of decode is packed or none of it is, so that
// bytes never depend on the token count.
struct KernelConfig {
  std::array<Variant, kTokenRanges.size()> variants{};

  bool is_packed() const;
  // The variants' names, with spaces between. What is not a sound config does not parse.
  std::string text() const;
  static std::optional<KernelConfig> parse(const std::string& text, bool may_be_packed);
};

struct MatmulLaunch {
  std::string kernel_prefix;  // the format's name follows
  Grid grid;
};

MatmulLaunch launch_for(const KernelConfig& plan, Phase phase, uint32_t tokens, uint32_t tiles,
                        uint32_t cores);

struct MatmulShape {
  std::string name;  // the same for matrices that run alike
  bool may_be_packed = false;
};

// Seconds for one matmul of `range.most` tokens. Throws MemoryError.
using Stopwatch = std::function<double(Variant, TokenRange range)>;
// Asked about each matrix as it is loaded.
using Autotuner = std::function<KernelConfig(const MatmulShape&, const Stopwatch&)>;

KernelConfig fastest_config(const MatmulShape& shape, const Stopwatch& stopwatch);

}  // namespace tokspur
