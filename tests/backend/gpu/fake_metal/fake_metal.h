// A stand-in for the Objective-C runtime and Metal on x86-64 Linux, so that the Metal host code
// runs unchanged, with its kernels on the emulator. It stops the program at what we read as misuse
// of Metal. Work runs only when waited for, so a missing wait gives a wrong answer.
//
// It is an M5 Max on macOS 26.4. Words in the variable FAKE_METAL change that:
//   m1, macos-14, macos-26.2      an older chip or system
//   no-gpu                        there is no device
//   old-sdk                       the system calls itself macOS 16
//   tensor-compile-error          the libraries of both tensor tiers do not compile
//   packed-compile-error          no pipeline can be made of a packed product
//   packed-wrong                  the packed products do nothing
//   tensor-wrong, simdgroup-wrong no kernel of those tiers does anything
// While the file named by FAKE_METAL_FAILURE exists, command buffers fail.
#pragma once

#include <atomic>
#include <cstddef>

namespace tokspur::fake_metal {

struct Counts {
  size_t sleeps = 0;  // waits for work that had not ended
  size_t live_buffers = 0;
  size_t most_dispatches = 0;        // in one command buffer
  size_t most_attention_groups = 0;  // of attention, in one command buffer
};

Counts& counts();
std::atomic<size_t>& residency_requests();

}  // namespace tokspur::fake_metal
