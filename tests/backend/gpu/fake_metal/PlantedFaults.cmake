# Plants faults in the text `host`, a copy of the Metal host code. Each takes effect only while the
# variable PLANTED names it, so that one build serves them all. test_metal.py runs them.

# plant(NAME SOUND FAULTY): FAULTY stands in for the expression SOUND.
function(plant name sound faulty)
  string(REPLACE "${sound}" "(planted(\"${name}\") ? ${faulty} : ${sound})" host "${host}")
  set(host "${host}" PARENT_SCOPE)
endfunction()

function(leave_out name call)
  plant(${name} "${call}" "void()")
  set(host "${host}" PARENT_SCOPE)
endfunction()

plant(no-pool "NS::TransferPtr(NS::AutoreleasePool::alloc()->init())" "Owned<NS::AutoreleasePool>()")
plant(leak "NS::TransferPtr(gpu.newCommandQueue())" "NS::RetainPtr(gpu.newCommandQueue())")
plant(early-release "NS::RetainPtr(commands)" "NS::TransferPtr(commands)")
plant(failure-ignored "batch.commands->status()" "MTL::CommandBufferStatusCompleted")
plant(endless-batch "++batch_dispatches_ == kDispatchesPerBatch" false)
plant(slot-unbound "dispatch.buffers.size()" "dispatch.buffers.size() - 1")
plant(upload-overtakes "stream_.idle()" true)
leave_out(no-language-version "options->setLanguageVersion(version)")
leave_out(fast-maths "options->setMathMode(MTL::MathModeSafe)")
leave_out(no-fence-wait "compute_->waitForFence(fence_.get())")
leave_out(no-fence-update "blit->updateFence(fence_.get())")
leave_out(encoder-left-open "blit->endEncoding()")
leave_out(not-resident "set_->addAllocation(&buffer)")
leave_out(set-not-attached "queue.addResidencySet(set_.get())")
leave_out(never-freed "set_->removeAllocation(buffer.get())")
leave_out(no-renewal "renewal_.note_use()")
leave_out(no-wait "stream_.finish()")

string(PREPEND host [[
#include <cstdlib>
#include <cstring>
static bool planted(const char* fault) {
  const char* chosen = std::getenv("PLANTED");
  return chosen != nullptr && std::strcmp(chosen, fault) == 0;
}
]])
