// Digests of a chat request's fields, by which a later request can be compared with it. It has none
// of the conversation's text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chat/conversation.h"

namespace tokspur {

struct Request;

struct RequestOutline {
  struct MessageDigest {
    uint64_t content = 0;    // of its role, text and calls, however a client spells them
    uint64_t reasoning = 0;  // 0 for none
    bool is_system = false;
  };

  // `request` has a history. A `reply` becomes the last message.
  explicit RequestOutline(const Request& request, const Message* reply = nullptr);

  // How many of the first messages have the same content.
  size_t equal_messages(const RequestOutline& other) const;
  // How many messages other than system text both have, anywhere. It is 0 if they are under half
  // of the shorter one's, since unrelated conversations share the odd "Go on".
  size_t shared_messages(const RequestOutline& other) const;

  std::string conversation;  // as the client names it; empty for a side request
  std::vector<MessageDigest> messages;
  uint64_t tools = 0;
  bool may_think = false;        // as the prompt was rendered
  std::optional<bool> thinking;  // as the request asks, in any of its fields
  std::string effort;
  uint64_t other_arguments = 0;  // of the template
};

}  // namespace tokspur
