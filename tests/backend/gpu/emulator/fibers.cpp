#include "backend/gpu/emulator/fibers.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "base/error.h"

// Pushes the registers that a call must keep, stores the stack pointer in `save`, and pops the
// same from `resume`. swapcontext would do, but its system calls cost fifty times as much.
extern "C" void switch_fiber(void** save, void* resume) asm("tokspur_switch_fiber");
#if defined(__x86_64__)
constexpr size_t kFrameWords = 8;  // with the padding that a call leaves
constexpr size_t kReturnWord = 6;
asm(R"(.text
tokspur_switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret)");
#elif defined(__aarch64__)
constexpr size_t kFrameWords = 20;
constexpr size_t kReturnWord = 1;
asm(R"(.text
.p2align 2
tokspur_switch_fiber:
  stp x29, x30, [sp, #-160]!
  stp x19, x20, [sp, #16]
  stp x21, x22, [sp, #32]
  stp x23, x24, [sp, #48]
  stp x25, x26, [sp, #64]
  stp x27, x28, [sp, #80]
  stp d8, d9, [sp, #96]
  stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #16]
  ldp x21, x22, [sp, #32]
  ldp x23, x24, [sp, #48]
  ldp x25, x26, [sp, #64]
  ldp x27, x28, [sp, #80]
  ldp d8, d9, [sp, #96]
  ldp d10, d11, [sp, #112]
  ldp d12, d13, [sp, #128]
  ldp d14, d15, [sp, #144]
  ldp x29, x30, [sp], #160
  ret)");
#else
#error "the GPU emulator runs on x86-64 and arm64"
#endif

namespace tokspur::emulator {
namespace {

constexpr size_t kMostThreads = 1024;
constexpr size_t kStackWords = 8 * 1024 + 40;  // the odd size spreads the stacks over cache sets
constexpr size_t kMostLaneBytes = 96;

enum class Waiting : uint8_t { for_simdgroup, for_threadgroup, finished };

struct Fiber {
  void* stack = nullptr;
  Waiting waiting = Waiting::for_simdgroup;
  int site = 0;
};

struct Threadgroup {
  std::array<Fiber, kMostThreads> fibers;
  std::unique_ptr<void*[]> stacks{new void*[kMostThreads * kStackWords]};
  void* scheduler = nullptr;
  uint32_t current = 0;
  bool reversed = false;
  const std::function<void(uint32_t)>* body = nullptr;
  // Lanes fill one box while those behind them still read the other.
  alignas(64) std::array<std::array<std::byte, 32 * kMostLaneBytes>, 2> boxes;
  size_t open_box = 0;
  Combine combine = nullptr;
} running;

// A lane hands over straight to the next, which waits in the same calls. The processor then
// predicts each return, as it cannot on the way through the scheduler.
void yield(Waiting waiting, int site) {
  Fiber& fiber = running.fibers[running.current];
  fiber.waiting = waiting;
  fiber.site = site;
  void* next = running.scheduler;
  if (running.current % 32 != (running.reversed ? 0 : 31)) {
    running.current = running.reversed ? running.current - 1 : running.current + 1;
    next = running.fibers[running.current].stack;
  }
  switch_fiber(&fiber.stack, next);
}

void start_fiber() {
  (*running.body)(running.current);
  yield(Waiting::finished, 0);
}

void expect_together(uint32_t first, uint32_t second) {
  const Fiber& a = running.fibers[first];
  const Fiber& b = running.fibers[second];
  if (a.waiting == b.waiting && a.site == b.site) return;
  std::fprintf(stderr, "emulator: threads %u and %u diverge (lines %d and %d; 0 is a return)\n",
               first, second, a.site, b.site);
  std::abort();
}

void run_simdgroup(uint32_t first) {
  for (;;) {
    running.current = first + (running.reversed ? 31 : 0);
    switch_fiber(&running.scheduler, running.fibers[running.current].stack);
    for (uint32_t lane = 1; lane < 32; ++lane) expect_together(first, first + lane);
    if (running.fibers[first].waiting != Waiting::for_simdgroup) return;
    if (running.combine != nullptr) running.combine(running.boxes[running.open_box].data());
    running.open_box ^= 1;
  }
}

}  // namespace

void run_threadgroup(uint32_t threads, bool reversed, const std::function<void(uint32_t)>& body) {
  TOKSPUR_ASSERT(threads % 32 == 0 && threads <= kMostThreads);
  running.body = &body;
  running.reversed = reversed;
  for (size_t i = 0; i < threads; ++i) {
    void** frame = &running.stacks[(i + 1) * kStackWords - kFrameWords];
    frame[kReturnWord] = reinterpret_cast<void*>(start_fiber);
    running.fibers[i] = {static_cast<void*>(frame)};
  }
  do {
    for (uint32_t i = 0; i < threads; i += 32) run_simdgroup(reversed ? threads - 32 - i : i);
    for (uint32_t i = 32; i < threads; i += 32) expect_together(0, i);
  } while (running.fibers[0].waiting != Waiting::finished);
}

uint32_t current_thread() { return running.current; }

void wait_for_threadgroup(int site) { yield(Waiting::for_threadgroup, site); }

void* wait_for_simdgroup(const void* value, size_t size, int site, Combine combine) {
  TOKSPUR_ASSERT(size <= kMostLaneBytes);
  std::byte* box = running.boxes[running.open_box].data();
  std::memcpy(box + running.current % 32 * size, value, size);
  running.combine = combine;
  yield(Waiting::for_simdgroup, site);
  return box;
}

}  // namespace tokspur::emulator
