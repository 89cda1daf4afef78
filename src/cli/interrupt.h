// Ctrl-C as a request to stop.
#pragma once

namespace tokspur {

// While one exists, the first SIGINT or SIGTERM is only noted. Pressing Ctrl-C again, or outside
// one's life, ends the process at once.
class Interrupt {
 public:
  Interrupt();
  ~Interrupt();
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;

  // The signal's number, or 0.
  int received() const;
};

}  // namespace tokspur
