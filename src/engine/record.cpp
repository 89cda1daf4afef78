#include "engine/record.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace tokspur {
namespace {

// Starts each stored note. Its number is the version of all the notes' layouts.
constexpr std::string_view kNoteTag = "tokspur note 1\n";
constexpr size_t kNoteOverhead = 192;  // bytes of bookkeeping, roughly

std::array<uint64_t, 2> key_and_check(uint64_t key, std::string_view note) {
  return {key, Digest().add(raw_bytes<uint64_t>({&key, 1})).add(note).value()};
}

}  // namespace

void add_field(std::string& note, std::string_view bytes) {
  const auto length = static_cast<uint32_t>(bytes.size());
  note.append(raw_bytes<uint32_t>({&length, 1})).append(bytes);
}

std::string_view take_field(std::string_view& note) {
  const std::string_view rest = std::exchange(note, {});
  uint32_t length = 0;
  if (rest.size() < sizeof length) return {};
  std::memcpy(&length, rest.data(), sizeof length);
  if (rest.size() - sizeof length < length) return {};
  note = rest.substr(sizeof length + length);
  return rest.substr(sizeof length, length);
}

void Record::add(uint64_t key, std::string note, Keeping keeping) {
  const std::lock_guard lock(mutex_);
  insert(key, {std::move(note),
               keeping == Keeping::stored ? std::optional(open_batch()) : std::nullopt});
}

void Record::renew(uint64_t key, const std::function<bool(std::string_view)>& in_use) {
  const std::lock_guard lock(mutex_);
  Entry* entry = use(key);
  if (entry == nullptr) return;
  for (Note& note : entry->notes) {
    if (in_use(note.bytes)) note.batch = open_batch();
  }
}

std::vector<std::string> Record::find(uint64_t key) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> notes;
  if (const Entry* entry = use(key)) {
    for (const Note& note : entry->notes) notes.push_back(note.bytes);
  }
  return notes;
}

uint64_t Record::open_batch() {
  if (!std::exchange(batch_is_open_, true)) ++batch_;
  return batch_;
}

Record::Entry* Record::use(uint64_t key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return &entries_.back();
}

void Record::insert(uint64_t key, Note note) {
  if (note.bytes.size() > capacity_ / 4) return;  // it would push out too much
  Entry* entry = use(key);
  if (entry == nullptr) {
    index_[key] = entries_.insert(entries_.end(), {.key = key});
    entry = &entries_.back();
  } else if (entry->notes.back().bytes == note.bytes) {
    entry->notes.back().batch = std::max(entry->notes.back().batch, note.batch);
    return;
  }
  bytes_ += note.bytes.size() + kNoteOverhead;
  entry->notes.push_back(std::move(note));

  const auto drop_oldest_note = [&](Entry& from) {
    bytes_ -= from.notes.front().bytes.size() + kNoteOverhead;
    from.notes.erase(from.notes.begin());
  };
  if (entry->notes.size() > kNotesPerKey) drop_oldest_note(*entry);
  while (bytes_ > capacity_) {
    drop_oldest_note(entries_.front());
    if (!entries_.front().notes.empty()) continue;
    index_.erase(entries_.front().key);
    entries_.pop_front();
  }
}

std::string Record::take_unsaved() {
  const std::lock_guard lock(mutex_);
  return batch_is_open_ ? take_batch() : "";
}

std::string Record::take_latest() {
  const std::lock_guard lock(mutex_);
  for (Entry& entry : entries_) {
    for (Note& note : entry.notes) note.given = false;
  }
  return take_batch();
}

std::string Record::take_batch() {
  batch_is_open_ = false;
  std::string stored;
  for (Entry& entry : entries_) {
    for (Note& note : entry.notes) {
      if (note.batch != batch_ || std::exchange(note.given, true)) continue;
      stored += kNoteTag;
      add_field(stored, raw_bytes<uint64_t>(key_and_check(entry.key, note.bytes)));
      add_field(stored, note.bytes);
    }
  }
  return stored;
}

void Record::load(std::string_view stored) {
  const std::lock_guard lock(mutex_);
  for (size_t at = stored.find(kNoteTag); at != std::string_view::npos;
       at = stored.find(kNoteTag)) {
    stored.remove_prefix(at + kNoteTag.size());
    std::string_view rest = stored;
    const std::vector<uint64_t> head = take_values<uint64_t>(rest);
    const std::string_view note = take_field(rest);
    if (head.size() != 2 || head[1] != key_and_check(head[0], note)[1]) continue;
    insert(head[0], {std::string(note), 0});
    stored = rest;
  }
}

}  // namespace tokspur
