// Finds a threadgroup's segment, in a dispatch that serves several.
#pragma once

template <class Args>
FN uint segment_at(constant Segments<Args>& all, uint row) {
  uint index = 0;
  UNROLL for (uint i = 1; i < kDispatchSegments; ++i) {
    if (i < all.count && row >= all.of[i].first_row) index = i;
  }
  return index;
}

// Recurrent states are separate buffers, so each segment has a slot for its own.
#define STATE_BUFFERS(X) \
  X(1, float, state0)    \
  X(2, float, state1)    \
  X(3, float, state2)    \
  X(4, float, state3)

FN device float* state_of(uint segment STATE_BUFFERS(PARAMETER)) {
  static_assert(kDispatchSegments == 4, "one slot for each");
  return segment < 2 ? (segment == 0 ? state0 : state1) : (segment == 2 ? state2 : state3);
}
