// Keeps buffers where the GPU can reach them.
#pragma once

#include <mutex>
#include <vector>

#include "backend/gpu/metal/heartbeat.h"
#include "backend/gpu/metal/metal.h"

namespace tokspur::metal {

// One residency set, which every command buffer of the queue uses. macOS unwires a set some two
// seconds after its last use, and wiring a model again would delay each turn. So it is requested
// anew through an agent's pauses, and let go after a few idle minutes. Callers hold a pool.
class Residency {
 public:
  Residency(MTL::Device& gpu, MTL::CommandQueue& queue);

  void add(const MTL::Buffer& buffer);
  void remove(const std::vector<Owned<MTL::Buffer>>& buffers);
  // Before a command buffer is committed.
  void prepare_work();

 private:
  void send(void (MTL::ResidencySet::*message)());

  std::mutex mutex_;  // a set is not safe for two threads
  Owned<MTL::ResidencySet> set_;
  bool has_additions_ = false;
  Heartbeat renewal_;
};

}  // namespace tokspur::metal
