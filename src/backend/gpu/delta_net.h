// Dispatch of the Gated DeltaNet kernels.
#pragma once

#include <array>

#include "backend/gpu/device.h"
#include "backend/gpu/kernels/params.h"
#include "backend/gpu/mixer_dispatch.h"
#include "backend/operators.h"

namespace tokspur {

// One call of a layer. It gathers stretches of rows, so that a dispatch steps several sequences.
class DeltaNetCall {
 public:
  // No stretch has more than `longest` rows. Without `mixed`, only the states move.
  DeltaNetCall(Device& device, MixerScratch& scratch, const DeltaNet& layer, Rows projected,
               uint32_t longest, const Activations& mixed);

  // The rows follow those of the stretch before. They may wait until flush().
  void step(uint32_t first_row, uint32_t rows, Slice state, StateUpdate update);
  void flush();
  // Completes `mixed`.
  void finish();

 private:
  void step_at_once();
  void convolve_and_recur();
  Work recurrence_work() const;
  DeltaNetArgs arguments(uint32_t first_row, uint32_t rows, StateUpdate update) const;

  Device& device_;
  MixerScratch& scratch_;
  const DeltaNet& layer_;
  Rows projected_;
  Activations mixed_;
  bool at_once_;   // whether one dispatch does all three steps
  Slice readers_;  // reserved by every call, so that a commit needs no more memory than its pass
  Rows outputs_;
  Segments<DeltaNetArgs> waiting_{};
  std::array<const void*, kDispatchSegments> states_{};
};

}  // namespace tokspur
