#include "cli/interrupt.h"

#include <atomic>
#include <csignal>

namespace tokspur {
namespace {

std::atomic<int> received_signal = 0;

void set_interrupt_handler(void (*handler)(int)) {
  std::signal(SIGINT, handler);
  std::signal(SIGTERM, handler);
}

}  // namespace

Interrupt::Interrupt() {
  received_signal = 0;
  set_interrupt_handler([](int number) {
    received_signal = number;
    std::signal(SIGINT, SIG_DFL);
  });
}

Interrupt::~Interrupt() { set_interrupt_handler(SIG_DFL); }

int Interrupt::received() const { return received_signal; }

}  // namespace tokspur
