// What the engine remembers of its own replies and of conversations' tools: notes under keys. It is
// small, holds no sequences, and so outlives their eviction.
#pragma once

#include <cstdint>
#include <list>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tokspur {

// FNV-1a, which is the same on every machine and however its input is cut.
class Digest {
 public:
  Digest& add(std::string_view bytes) {
    for (const char byte : bytes) value_ = (value_ ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
    return *this;
  }
  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0xcbf29ce484222325;
};

template <class T>
std::string_view raw_bytes(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// A note is a row of fields, each of which is a length and that many bytes.
void add_field(std::string& note, std::string_view bytes);
// Takes the first field off `note`. One that is missing or cut short is empty.
std::string_view take_field(std::string_view& note);

template <class T>
std::vector<T> take_values(std::string_view& note) {
  const std::string_view bytes = take_field(note);
  std::vector<T> values(bytes.size() / sizeof(T));
  bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
  return values;
}

// Safe on any thread. When it is full, the keys that were used longest ago go.
class Record {
 public:
  static constexpr size_t kNotesPerKey = 8;

  // The default holds about two million tokens of replies.
  explicit Record(size_t capacity = size_t{8} << 20) : capacity_(capacity) {}

  // Does nothing if that is the key's latest note.
  void add(uint64_t key, std::string note);
  // The oldest first.
  std::vector<std::string> find(uint64_t key);

  // The stored form, for another process: of the notes that neither call has given yet, or of all.
  std::string take_unsaved();
  std::string take_all();
  // Reads any number of those, joined, and skips what is damaged or of another version.
  void load(std::string_view stored);

 private:
  struct Entry {
    uint64_t key = 0;
    std::vector<std::string> notes;
    size_t unsaved = 0;  // of the latest
  };

  Entry* use(uint64_t key);
  void insert(uint64_t key, std::string note, bool saved);
  std::string take(bool all);

  size_t capacity_;
  std::mutex mutex_;          // guards what follows
  std::list<Entry> entries_;  // the least recently used first
  std::unordered_map<uint64_t, std::list<Entry>::iterator> index_;
  size_t bytes_ = 0;
  bool changed_ = false;
};

}  // namespace tokspur
