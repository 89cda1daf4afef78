// Errors have two kinds. Bad input and a failing machine throw one of these types, which the CLI
// and the HTTP edge translate. A broken invariant stops the program through TOKSPUR_ASSERT.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace tokspur {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A file that is missing, short, damaged or of an unsupported kind. Reads "PATH: CAUSE".
class FileError : public Error {
 public:
  FileError(const std::string& path, const std::string& cause) : Error(path + ": " + cause) {}
};

// A request or command line that cannot be served. `field` names the part at fault, or is empty.
class RequestError : public Error {
 public:
  RequestError(std::string field, const std::string& message)
      : Error(message), field_(std::move(field)) {}
  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

// An allocation that the ceiling, the system or the GPU refused.
class MemoryError : public Error {
 public:
  using Error::Error;
};

// A GPU that is absent or has failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

template <class Kind>
bool error_is(const std::exception& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

[[noreturn]] void assertion_failed(const char* condition, const char* file, int line);

}  // namespace tokspur

// Checked in every build type.
#define TOKSPUR_ASSERT(condition) \
  ((condition) ? void() : ::tokspur::assertion_failed(#condition, __FILE__, __LINE__))
