#include "base/standard_streams.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/format.h"
#include "base/log_writer.h"

namespace tokspur {

void reserve_standard_streams() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // open() gives the lowest number that is free.
    if (fcntl(number, F_GETFD) < 0)
      open("/dev/null", number == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

bool standard_error_has_room(std::chrono::milliseconds patience) {
  pollfd stream = {STDERR_FILENO, POLLOUT, 0};
  return poll(&stream, 1, static_cast<int>(patience.count())) > 0;
}

void print_fatal_error(std::string_view message) {
  LogWriter::instance().write(formatted("tokspur: {}\n", message));
  LogWriter::instance().flush();
}

}  // namespace tokspur
