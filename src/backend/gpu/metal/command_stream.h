// Work for the GPU, in order, as a stream of short command buffers.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "backend/gpu/metal/metal.h"
#include "backend/gpu/metal/residency.h"

namespace tokspur::metal {

// Kernels reach KV pages by address, which Metal does not track. So every buffer stays in a
// residency set, and a fence orders each encoder after the one before. Callers hold a pool.
class CommandStream {
 public:
  explicit CommandStream(MTL::Device& gpu);
  ~CommandStream();
  CommandStream(const CommandStream&) = delete;
  CommandStream& operator=(const CommandStream&) = delete;

  void make_resident(const MTL::Buffer& buffer) { residency_.add(buffer); }
  // Frees the buffer, once the work that is queued has ended.
  void retire(Owned<MTL::Buffer> buffer);

  // Runs its dispatches one after the other.
  MTL::ComputeCommandEncoder& compute();
  void copy(const MTL::Buffer& to, size_t to_offset, const MTL::Buffer& from, size_t from_offset,
            size_t bytes);

  // Sends what has been encoded. Waits only if the GPU is far behind.
  void commit();
  bool idle() const { return batches_.empty(); }
  // Waits for everything. Throws DeviceError if any of it failed; the stream then starts afresh.
  void finish();

 private:
  struct Batch {
    Owned<MTL::CommandBuffer> commands;
    std::vector<Owned<MTL::Buffer>> retired;
  };

  MTL::CommandBuffer& open_batch();
  void end_compute();
  void close_oldest();

  MTL::Device& gpu_;
  Owned<MTL::CommandQueue> queue_;
  Residency residency_;
  Owned<MTL::Fence> fence_;
  std::deque<Batch> batches_;
  Owned<MTL::ComputeCommandEncoder> compute_;
  bool last_batch_open_ = false;
  std::string failure_;  // the first since the last finish()
};

}  // namespace tokspur::metal
