// Work for the GPU, in order, as a stream of short command buffers.
#pragma once

#include <cstdint>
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
  // A command buffer holds at most `batch_flops` of work, unless a single dispatch has more.
  CommandStream(MTL::Device& gpu, double batch_flops);
  ~CommandStream();
  CommandStream(const CommandStream&) = delete;
  CommandStream& operator=(const CommandStream&) = delete;

  // Shared with the host, cleared and resident. Throws MemoryError.
  Owned<MTL::Buffer> new_buffer(size_t bytes, Use use);
  // Frees the buffer once the queued work has ended. Buffers are freed together: at the next wait,
  // command buffer, new buffer or call of lingering_bytes().
  void retire(Owned<MTL::Buffer> buffer);
  // What Metal still holds of the buffers that were freed since the GPU last worked.
  uint64_t lingering_bytes();

  // For one dispatch. Dispatches run one after the other.
  MTL::ComputeCommandEncoder& compute(double flops);
  void copy(const MTL::Buffer& to, size_t to_offset, const MTL::Buffer& from, size_t from_offset,
            size_t bytes);
  // From the host's memory, in its turn.
  void upload(MTL::Buffer& to, size_t offset, const void* from, size_t bytes);

  // Waits for all work, and leaves any failure for finish() to report.
  void drain();
  // Sends what has been encoded. Waits only if the GPU is far behind.
  void commit();
  // Waits for everything. Throws DeviceError if any of it failed; the stream then starts afresh.
  void finish();

  // As in Device. An interval leaves out the time for which the GPU had nothing to do.
  void mark_time();
  std::vector<double> take_intervals();

 private:
  struct Batch {
    Owned<MTL::CommandBuffer> commands;
    size_t marks = 0;  // before it
    uint32_t dispatches = 0;
    double flops = 0;
    std::vector<Owned<MTL::Buffer>> retired;
  };

  bool idle() const { return batches_.empty(); }
  bool is_full(const Batch& batch, double more_flops) const;
  Batch& open_batch();
  void end_compute();
  void close_oldest();
  void remove(const MTL::Buffer& buffer);

  MTL::Device& gpu_;
  double batch_flops_;
  Owned<MTL::CommandQueue> queue_;
  Residency residency_;
  Owned<MTL::Fence> fence_;
  // Uploads wait here behind queued work. It is empty again whenever the GPU has caught up.
  Owned<MTL::Buffer> staging_;
  size_t staged_bytes_ = 0;
  uint64_t freed_bytes_ = 0;  // since the GPU last worked

  std::deque<Batch> batches_;
  Owned<MTL::ComputeCommandEncoder> compute_;
  bool last_batch_open_ = false;
  std::string failure_;  // the first since the last finish()

  std::vector<double> intervals_;  // after each mark
  double last_end_ = 0;            // of a timed batch, by the GPU's clock
};

}  // namespace tokspur::metal
