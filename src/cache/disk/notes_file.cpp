#include "cache/disk/notes_file.h"

#include <cstdint>
#include <cstring>

#include "base/hash.h"
#include "cache/disk/entry_file.h"

namespace tokspur {
namespace {

struct NoteHeader {
  uint32_t version = kDiskFormatVersion;
  uint32_t bytes = 0;
  Hash sum;
};

}  // namespace

std::string note_record(std::string_view notes) {
  const NoteHeader header = {.bytes = static_cast<uint32_t>(notes.size()),
                             .sum = Hash().then(notes)};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header).append(notes);
}

StoredNotes read_note_records(std::string_view file) {
  StoredNotes stored;
  for (NoteHeader header; file.size() >= sizeof header;) {
    std::memcpy(&header, file.data(), sizeof header);
    const std::string_view notes = file.substr(sizeof header, header.bytes);
    if (header.version != kDiskFormatVersion || header.sum != Hash().then(notes)) break;
    stored.notes += notes;
    stored.sound_bytes += sizeof header + notes.size();
    file.remove_prefix(sizeof header + notes.size());
  }
  stored.whole = file.empty();
  return stored;
}

}  // namespace tokspur
