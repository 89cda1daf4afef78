#include "backend/gpu/metal/pipelines.h"

namespace tokspur::metal {
namespace {

// Metal cannot include our files, so the build joins them into one string.
constexpr const char* kSource =
#include "kernel_source.inc"
    ;

Owned<MTL::Library> compile_library(MTL::Device& gpu, Tier tier) {
  const MTL::LanguageVersion version =
      tier == Tier::simdgroup_matrices ? MTL::LanguageVersion3_2 : MTL::LanguageVersion4_0;
  const auto options = NS::TransferPtr(MTL::CompileOptions::alloc()->init());
  // The default version follows the SDK that we were linked with, and may lack tensors.
  options->setLanguageVersion(version);
  // The default mode may reorder sums, differently in each variant of a kernel.
  options->setMathMode(MTL::MathModeSafe);
  options->setMathFloatingPointFunctions(MTL::MathFloatingPointFunctionsPrecise);
  const std::string source =
      "#define TENSOR_OPS " + std::to_string(static_cast<int>(tier)) + "\n" + kSource;
  NS::Error* error = nullptr;
  auto library = NS::TransferPtr(gpu.newLibrary(ns_string(source), options.get(), &error));
  // Warnings also fill in the error.
  if (!library) throw DeviceError(with_reason("the kernels do not compile", error));
  return library;
}

}  // namespace

Pipelines compile_pipelines(MTL::Device& gpu, Tier tier) {
  const auto pool = autorelease_pool();
  const Owned<MTL::Library> library = compile_library(gpu, tier);
  Pipelines pipelines;
  const NS::Array* names = library->functionNames();
  for (NS::UInteger i = 0; i < names->count(); ++i) {
    const auto* name = names->object<NS::String>(i);
    const std::string kernel = name->utf8String();
    const auto function = NS::TransferPtr(library->newFunction(name));
    NS::Error* error = nullptr;
    auto pipeline = NS::TransferPtr(gpu.newComputePipelineState(function.get(), &error));
    if (!pipeline) throw DeviceError(with_reason(kernel + " does not compile", error));
    if (pipeline->threadExecutionWidth() != 32) throw DeviceError("simdgroups are not 32 wide");
    pipelines.emplace(kernel, std::move(pipeline));
  }
  return pipelines;
}

}  // namespace tokspur::metal
