// Work that is done however a scope is left.
#pragma once

#include <utility>

namespace tokspur {

template <class Work>
class AtScopeEnd {
 public:
  // `work` must not throw.
  explicit AtScopeEnd(Work work) : work_(std::move(work)) {}
  ~AtScopeEnd() { work_(); }
  AtScopeEnd(const AtScopeEnd&) = delete;
  AtScopeEnd& operator=(const AtScopeEnd&) = delete;

 private:
  Work work_;
};

}  // namespace tokspur
