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

void Record::add(uint64_t key, std::string note) {
  const std::lock_guard lock(mutex_);
  insert(key, std::move(note), false);
}

std::vector<std::string> Record::find(uint64_t key) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = use(key);
  return entry != nullptr ? entry->notes : std::vector<std::string>();
}

Record::Entry* Record::use(uint64_t key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return &entries_.back();
}

void Record::insert(uint64_t key, std::string note, bool saved) {
  if (note.size() > capacity_ / 4) return;  // it would push out too much
  Entry* entry = use(key);
  if (entry == nullptr) {
    index_[key] = entries_.insert(entries_.end(), {.key = key});
    entry = &entries_.back();
  } else if (entry->notes.back() == note) {
    return;
  }
  bytes_ += note.size() + kNoteOverhead;
  entry->notes.push_back(std::move(note));
  entry->unsaved += saved ? 0 : 1;
  changed_ = changed_ || !saved;

  const auto drop_oldest_note = [&](Entry& from) {
    bytes_ -= from.notes.front().size() + kNoteOverhead;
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

std::string Record::take_unsaved() { return take(false); }

std::string Record::take_all() { return take(true); }

std::string Record::take(bool all) {
  const std::lock_guard lock(mutex_);
  std::string stored;
  if (!std::exchange(changed_, false) && !all) return stored;
  for (Entry& entry : entries_) {
    const size_t unsaved = std::min(std::exchange(entry.unsaved, 0), entry.notes.size());
    for (const std::string& note :
         std::span(entry.notes).last(all ? entry.notes.size() : unsaved)) {
      stored += kNoteTag;
      add_field(stored, raw_bytes<uint64_t>(key_and_check(entry.key, note)));
      add_field(stored, note);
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
    insert(head[0], std::string(note), true);
    stored = rest;
  }
}

}  // namespace tokspur
