// The engine's notes, as a file of checksummed records that grows at its end.
#pragma once

#include <string>
#include <string_view>

namespace tokspur {

std::string note_record(std::string_view notes);

struct StoredNotes {
  std::string notes;       // of the records before the first that is damaged
  size_t sound_bytes = 0;  // that those records take
  bool whole = true;
};

StoredNotes read_note_records(std::string_view file);

}  // namespace tokspur
