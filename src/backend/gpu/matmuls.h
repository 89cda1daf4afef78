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

// Activations that may still lack their norm's factor, as kernels/deferred_norm.h describes.
struct Inputs {
  Activations activations;
  const void* squares = nullptr;
  DeferredNormArgs norm{};
};

// Each width has its own memory, so that its padding columns stay zero.
class ActivationScratch {
 public:
  explicit ActivationScratch(DeviceMemory& memory) : memory_(memory) {}

  Activations reserve(uint32_t tokens, uint32_t columns);

 private:
  DeviceMemory& memory_;
  std::map<uint32_t, Scratch> by_width_;
};

std::string matmul_kernel(Variant variant, const WeightCoding& coding);
// The one that runs first, for variants that read sorted activations.
std::string sorting_kernel(Variant variant, const WeightCoding& coding);

// Sends each Block of tokens through its own expert of a stacked matrix. By default, nothing is
// routed.
struct Route {
  const void* blocks = nullptr;
  uint32_t block_count = 0;
  uint32_t block_tokens = 0;   // the most that a block holds
  uint32_t expert_tokens = 0;  // what few experts exceed; the variant is chosen for this many
  uint32_t slots = 0;          // the tokens of all blocks together
  uint32_t experts = 1;
  uint32_t places = 0;             // rows of results
  bool reads_places = false;       // rather than the blocks' inputs
  const Matrix* shared = nullptr;  // the expert after the last, if blocks name it
  const Matrix* like = nullptr;    // without blocks: give the bytes of one of these experts
};

// The largest block that the kernels for these stacked experts take.
uint32_t block_tokens_for(const Matrix& experts, Phase phase, uint32_t expert_tokens);

class Matmuls {
 public:
  Matmuls(DeviceMemory& memory, Device& device)
      : device_(device),
        normalized_(memory),
        mixed_(memory),
        gates_(memory),
        sorted_(memory),
        squares_(memory),
        prepared_rows_(memory),
        prepared_rounded_(memory) {}

  // For a mixer to write its result to. It lasts until the next call of this or of gate_up().
  Activations mixed(uint32_t tokens, uint32_t columns) { return mixed_.reserve(tokens, columns); }
  // N(x). It lasts until the next call of this.
  Inputs normalize(const Normed& in);
  // For the kernel that runs the epilogue: where it is to leave its results for the next norm. That
  // norm then needs no dispatch. Without `squares`, the kernel is to leave nothing.
  Inputs defer_norm(const Epilogue& to, Phase phase);

  // For a kernel that leaves its result in both forms. Until the next call of this, normalize()
  // knows the rows and, without a norm, has nothing to do for them.
  struct Prepared {
    Rows rows;
    Activations rounded;
  };
  Prepared prepare_input(uint32_t tokens, uint32_t columns);

  // activation(gate * input) * (up * input).
  Activations gate_up(const Matrix& matrix, const Inputs& input, Phase phase,
                      const Route& route = {});
  void matmul(const Matrix& matrix, const Inputs& input, const Epilogue& epilogue, Phase phase,
              const Route& route = {});
  // N(x) as floats, from `column` on in each row.
  void normalize(const Normed& in, const Epilogue& to, uint32_t column);

  // For timing. prepare() builds the kernels and takes the memory that store() would.
  void prepare(const MatrixPart& part, Variant variant, uint32_t tokens);
  void store(const MatrixPart& part, const Activations& input, Rows out, Phase phase);

 private:
  struct Destination;

  void run_norm(const Normed& in, const void* to, NormArgs arguments);
  // `index` is the part's in its matrix.
  void multiply(const MatrixPart& part, size_t index, const Inputs& input, const Destination& to,
                Phase phase, const Route& route);
  const void* reserve_sorted(Variant variant, MatmulArgs& arguments, uint32_t tokens);
  const void* sort(const MatrixPart& part, Variant variant, const Activations& input,
                   const Route& route, MatmulArgs& arguments);

  Device& device_;
  ActivationScratch normalized_;
  ActivationScratch mixed_;
  Scratch gates_;
  Scratch sorted_;
  Scratch squares_;  // and then their totals
  struct Deferred {
    const Norm* norm = nullptr;
    Rows x;
    Inputs inputs;
  } deferred_;
  Scratch prepared_rows_;
  ActivationScratch prepared_rounded_;
  Prepared prepared_;
};

}  // namespace tokspur
