// Dispatch of the matrix products, and the operands that feed them.
#pragma once

#include <map>
#include <utility>

#include "backend/gpu/device.h"
#include "backend/gpu/packed_matrix.h"
#include "backend/scratch.h"

namespace tokspur {

// bfloat activations in the layout of kernels/activations.h.
struct GpuActivations {
  Slice memory;
  uint32_t tokens = 0;
  uint32_t steps = 0;  // tiles across
};

// Each width has its own memory, so that its padding columns stay zero.
class ActivationScratch {
 public:
  explicit ActivationScratch(Backend& backend) : backend_(backend) {}

  GpuActivations reserve(uint32_t tokens, uint32_t columns);

 private:
  Backend& backend_;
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
  bool as_if_routed = false;       // without blocks: give the bytes that a routed product would
};

class Matmuls {
 public:
  Matmuls(Backend& backend, Device& device)
      : device_(device), normalized_(backend), mixed_(backend), gates_(backend) {}

  // For a mixer to write its result to. It lasts until the next call of this or of gate_up().
  GpuActivations mixed(uint32_t tokens, uint32_t columns) {
    return mixed_.reserve(tokens, columns);
  }
  // N(x). It lasts until the next call of this or of project().
  GpuActivations normalize(const Norm& norm, Rows x);

  void project(const Projection& projection, Rows x, Rows out, Phase phase);
  // silu(gate * input) * (up * input).
  GpuActivations gate_up(const Matrix& matrix, const GpuActivations& input, Phase phase,
                         const Route& route = {});
  // out = matrix * input.
  void store(const Matrix& matrix, const GpuActivations& input, Rows out, Phase phase,
             const Route& route = {});
  // As Backend's.
  void normalize(const Norm& norm, Rows x, Rows out, uint32_t column);
  // x += matrix * input.
  void add(const Matrix& matrix, const GpuActivations& input, Rows x, Phase phase);

 private:
  struct Destination;

  void run_norm(const Norm& norm, Rows x, const GpuActivations& to, uint32_t out_stride);
  void multiply(const Matrix& matrix, size_t part_index, const GpuActivations& input,
                const Destination& to, Phase phase, const Route& route);
  void multiply_parts(const Matrix& matrix, const GpuActivations& input, Destination to,
                      Phase phase, const Route& route = {});

  Device& device_;
  ActivationScratch normalized_;
  ActivationScratch mixed_;
  Scratch gates_;
};

}  // namespace tokspur
