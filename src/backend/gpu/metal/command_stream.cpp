#include "backend/gpu/metal/command_stream.h"

#include <utility>

namespace tokspur::metal {
namespace {

// More than a decode step needs. A prefill waits here, and so notices a cancellation in time.
constexpr size_t kMostBatches = 16;

template <class T>
Owned<T> required(Owned<T> object) {
  if (!object) throw DeviceError("Metal did not start");
  return object;
}

}  // namespace

CommandStream::CommandStream(MTL::Device& gpu)
    : gpu_(gpu),
      queue_(required(NS::TransferPtr(gpu.newCommandQueue()))),
      residency_(gpu, *queue_.get()),
      fence_(required(NS::TransferPtr(gpu.newFence()))) {}

CommandStream::~CommandStream() {
  const auto pool = autorelease_pool();
  commit();
  while (!idle()) close_oldest();
}

void CommandStream::retire(Owned<MTL::Buffer> buffer) {
  if (idle()) {
    residency_.remove({buffer});
  } else {
    batches_.back().retired.push_back(std::move(buffer));
  }
}

MTL::ComputeCommandEncoder& CommandStream::compute() {
  if (!compute_) {
    compute_ = NS::RetainPtr(open_batch().computeCommandEncoder());
    compute_->waitForFence(fence_.get());
  }
  return *compute_.get();
}

void CommandStream::copy(const MTL::Buffer& to, size_t to_offset, const MTL::Buffer& from,
                         size_t from_offset, size_t bytes) {
  TOKSPUR_ASSERT((to_offset | from_offset | bytes) % 4 == 0);  // as macOS requires
  end_compute();
  MTL::BlitCommandEncoder* blit = open_batch().blitCommandEncoder();
  blit->waitForFence(fence_.get());
  blit->copyFromBuffer(&from, from_offset, &to, to_offset, bytes);
  blit->updateFence(fence_.get());
  blit->endEncoding();
}

void CommandStream::commit() {
  if (!std::exchange(last_batch_open_, false)) return;
  end_compute();
  residency_.prepare_work();
  batches_.back().commands->commit();
  while (batches_.size() > kMostBatches) close_oldest();
}

void CommandStream::finish() {
  commit();
  // The fence makes the last batch end last, so this is the only wait that sleeps.
  if (!idle()) batches_.back().commands->waitUntilCompleted();
  while (!idle()) close_oldest();
  if (failure_.empty()) return;
  // Work that was stopped may never have updated the old one.
  fence_ = required(NS::TransferPtr(gpu_.newFence()));
  throw DeviceError(std::exchange(failure_, {}));
}

MTL::CommandBuffer& CommandStream::open_batch() {
  if (!last_batch_open_) {
    MTL::CommandBuffer* commands = queue_->commandBuffer();
    if (commands == nullptr) throw DeviceError("Metal gave no command buffer");
    batches_.push_back({NS::RetainPtr(commands)});
    last_batch_open_ = true;
  }
  return *batches_.back().commands.get();
}

void CommandStream::end_compute() {
  if (!compute_) return;
  compute_->updateFence(fence_.get());
  compute_->endEncoding();
  compute_.reset();
}

void CommandStream::close_oldest() {
  const Batch& batch = batches_.front();
  batch.commands->waitUntilCompleted();
  if (batch.commands->status() != MTL::CommandBufferStatusCompleted && failure_.empty()) {
    failure_ = with_reason("the GPU failed", batch.commands->error());
  }
  residency_.remove(batch.retired);
  batches_.pop_front();
}

}  // namespace tokspur::metal
