// Apple's metal-cpp, and the few helpers that go with it.
#pragma once

#include <Metal/Metal.hpp>
#include <string>

#include "base/error.h"

namespace tokspur::metal {

template <class T>
using Owned = NS::SharedPtr<T>;

// Metal returns some objects autoreleased, so every entry into this folder holds one of these.
inline Owned<NS::AutoreleasePool> autorelease_pool() {
  return NS::TransferPtr(NS::AutoreleasePool::alloc()->init());
}

inline NS::String* ns_string(const std::string& text) {
  return NS::String::string(text.c_str(), NS::UTF8StringEncoding);
}

inline std::string with_reason(const std::string& what, const NS::Error* error) {
  return error == nullptr ? what : what + ": " + error->localizedDescription()->utf8String();
}

}  // namespace tokspur::metal
