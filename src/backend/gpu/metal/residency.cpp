#include "backend/gpu/metal/residency.h"

#include <utility>

namespace tokspur::metal {

Residency::Residency(MTL::Device& gpu, MTL::CommandQueue& queue)
    : renewal_(
          std::chrono::milliseconds(500), std::chrono::minutes(3),
          [this] { send(&MTL::ResidencySet::requestResidency); },
          [this] { send(&MTL::ResidencySet::endResidency); }) {
  const auto descriptor = NS::TransferPtr(MTL::ResidencySetDescriptor::alloc()->init());
  NS::Error* error = nullptr;
  set_ = NS::TransferPtr(gpu.newResidencySet(descriptor.get(), &error));
  if (!set_) throw DeviceError(with_reason("Metal gave no residency set", error));
  queue.addResidencySet(set_.get());
}

void Residency::add(const MTL::Buffer& buffer) {
  const std::lock_guard lock(mutex_);
  set_->addAllocation(&buffer);
  has_additions_ = true;
}

// The set keeps a buffer alive until its removal is committed.
void Residency::remove(const std::vector<Owned<MTL::Buffer>>& buffers) {
  if (buffers.empty()) return;
  const std::lock_guard lock(mutex_);
  for (const Owned<MTL::Buffer>& buffer : buffers) set_->removeAllocation(buffer.get());
  set_->commit();
}

void Residency::prepare_work() {
  if (std::exchange(has_additions_, false)) send(&MTL::ResidencySet::commit);
  renewal_.note_use();
}

void Residency::send(void (MTL::ResidencySet::*message)()) {
  const auto pool = autorelease_pool();
  const std::lock_guard lock(mutex_);
  (set_.get()->*message)();
}

}  // namespace tokspur::metal
