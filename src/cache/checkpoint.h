// The places in a conversation where a sequence is saved.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tokspur {

// How many tokens before a changed message may be read again. It lets one state serve several
// short messages.
inline constexpr size_t kAllowance = 32;

// From the least to the most telling: a state that is at two places counts as at the later one.
enum class CheckpointKind : uint8_t {
  interval,  // inside a long message
  message,   // before a message or a tool result, or between the tools and the system text
  calls,     // inside a reply, before a call
  reply,     // before a reply, where a retry starts
  end,       // after all that a request has read and written
  preamble,  // after the tools and the system text, where another conversation starts
};

// How much a later process would miss a sequence, ascending.
enum class Need : uint8_t {
  earlier,  // a boundary that only an edit or a branch goes back to
  latest,   // a preamble, or the reply or the end of a conversation's latest request
  current,  // the end of the latest main request
};

struct Checkpoint {
  size_t position = 0;  // the tokens before it
  CheckpointKind place = CheckpointKind::message;

  bool operator==(const Checkpoint&) const = default;
};

}  // namespace tokspur
