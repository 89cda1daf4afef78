// Dispatch of the matrix products, and the operands that feed them.
#pragma once

#include <map>
#include <utility>

#include "backend/gpu/device.h"
#include "backend/gpu/packed_matrix.h"
#include "backend/scratch.h"

namespace tokspur {

// bfloat activations in the layout of kernels/operand.h.
struct Operand {
  Slice memory;
  uint32_t tokens = 0;
  uint32_t steps = 0;  // tiles across
};

class Products {
 public:
  Products(Backend& backend, Device& device)
      : backend_(backend), device_(device), gates_(backend) {}

  // For a mixer to write its result to. It lasts until the next call of this or of gate_up().
  Operand mixed(uint32_t tokens, uint32_t columns) { return reserve(mixed_, tokens, columns); }

  void project(const Projection& projection, Rows x, Rows out, Phase phase);
  // silu(gate * N(x)) * (up * N(x)).
  Operand gate_up(const FeedForward& layer, Rows x, Phase phase);
  // x += matrix * input.
  void add(const Matrix& matrix, const Operand& input, Rows x, Phase phase);

 private:
  // Each width has its own memory, so that its padding columns stay zero.
  using ScratchByWidth = std::map<uint32_t, Scratch>;
  struct Destination;

  Operand reserve(ScratchByWidth& scratch, uint32_t tokens, uint32_t columns);
  Operand normalize(const Norm& norm, Rows x);
  void multiply(const MatrixPart& part, const Operand& input, const Destination& to, Phase phase);
  void multiply_parts(const Matrix& matrix, const Operand& input, Destination to, Phase phase);

  Backend& backend_;
  Device& device_;
  ScratchByWidth normalized_;
  ScratchByWidth mixed_;
  Scratch gates_;
};

}  // namespace tokspur
