// Runs one threadgroup on the CPU, with a fiber for each of its threads.
//
// A simdgroup runs alone up to the next threadgroup barrier, and a lane up to the next simdgroup
// function. Their order flips from one threadgroup to the next, so a missing barrier gives a wrong
// answer. Threads that do not meet at the same place stop the program.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace tokspur::emulator {

using Combine = void (*)(void* box);

void run_threadgroup(uint32_t threads, bool reversed, const std::function<void(uint32_t)>& body);

// For the running thread.
uint32_t current_thread();
void wait_for_threadgroup(int site);
void* wait_for_simdgroup(const void* value, size_t size, int site, Combine combine);

}  // namespace tokspur::emulator
