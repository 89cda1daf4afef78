// Dispatch of the matmuls, and the activations that feed them.
#pragma once

#include <map>
#include <utility>

#include "backend/gpu/device.h"
#include "backend/gpu/packed_matrix.h"
#include "backend/scratch.h"

namespace tokspur {

// Activations are bfloat, in the layout of kernels/activations.h, and have this many tiles across.
uint32_t steps_of(const Activations& activations);

// Each width has its own memory, so that its padding columns stay zero.
class ActivationScratch {
 public:
  explicit ActivationScratch(DeviceMemory& memory) : memory_(memory) {}

  Activations reserve(uint32_t tokens, uint32_t columns);

 private:
  DeviceMemory& memory_;
  std::map<uint32_t, Scratch> by_width_;
};

// Sends each Block of tokens through its own expert of a stacked matrix. By default, nothing is
// routed.
struct Route {
  const void* blocks = nullptr;
  uint32_t block_count = 0;
  uint32_t experts = 1;
  uint32_t places = 0;             // rows of results
  bool reads_places = false;       // rather than the blocks' inputs
  const Matrix* shared = nullptr;  // the expert after the last, if blocks name it
  bool as_if_routed = false;       // without blocks: give the bytes that a routed matmul would
};

class Matmuls {
 public:
  Matmuls(DeviceMemory& memory, Device& device)
      : device_(device), normalized_(memory), mixed_(memory), gates_(memory) {}

  // For a mixer to write its result to. It lasts until the next call of this or of gate_up().
  Activations mixed(uint32_t tokens, uint32_t columns) { return mixed_.reserve(tokens, columns); }
  // N(x). It lasts until the next call of this.
  Activations normalize(const Normed& in);

  // silu(gate * input) * (up * input).
  Activations gate_up(const Matrix& matrix, const Activations& input, Phase phase,
                      const Route& route = {});
  void matmul(const Matrix& matrix, const Activations& input, const Epilogue& epilogue, Phase phase,
              const Route& route = {});
  // N(x) as floats, from `column` on in each row.
  void normalize(const Normed& in, const Epilogue& to, uint32_t column);

 private:
  struct Destination;

  void run_norm(const Normed& in, const void* to, NormArgs arguments);
  void multiply(const Matrix& matrix, size_t part_index, const Activations& input,
                const Destination& to, Phase phase, const Route& route);

  Device& device_;
  ActivationScratch normalized_;
  ActivationScratch mixed_;
  Scratch gates_;
};

}  // namespace tokspur
