#include "chat/reply.h"

#include <utility>

namespace tokspur {

void Reply::add(const ReplyEvent& event) {
  switch (event.kind) {
    case ReplyEvent::Kind::reasoning:
      if (!message_.reasoning) message_.reasoning.emplace();
      *message_.reasoning += event.text;
      break;
    case ReplyEvent::Kind::text:
      message_.text += event.text;
      break;
    case ReplyEvent::Kind::call_start:
      open_call_ = {.id = event.id, .name = event.text};
      break;
    case ReplyEvent::Kind::call_arguments:
      open_call_.arguments += event.text;
      break;
    case ReplyEvent::Kind::call_end:
      message_.calls.push_back(std::exchange(open_call_, {}));
      break;
    case ReplyEvent::Kind::call_abandoned:
      break;
  }
}

}  // namespace tokspur
