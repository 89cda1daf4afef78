// The folder that all models and servers of one user share, and its quota. Readers need no lock:
// a file appears whole, and may go at any time. Every fault is a FileError.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <string_view>

#include "base/descriptor.h"

namespace tokspur {

inline constexpr std::chrono::days kEntryLifetime{30};
// A file of notes is added to for at most this long, and expires that much sooner than an entry, so
// that none of its notes outlives the entries that it was written with.
inline constexpr std::chrono::hours kNotesPeriod{6};
inline constexpr std::string_view kNotesName = "notes";

bool holds_notes(const std::filesystem::path& file);
bool has_expired(const std::filesystem::path& file, std::filesystem::file_time_type used_at);

// Makes the folder and its parents, for this user alone.
void make_private_folder(const std::filesystem::path& folder);

// What a file counts for: its blocks, and one for the folder that it may have to itself.
uint64_t charge_for(uint64_t file_bytes);

// The right to change the folder, which one writer has at a time. Files are FOLDER/HASH/NAME.
class FolderLock {
 public:
  // `waiting` is called while another process has the lock, and throws to give up.
  FolderLock(std::filesystem::path folder, uint64_t quota, const std::function<void()>& waiting);

  // These files are not evicted. The set must outlive the lock.
  void spare(const std::set<std::filesystem::path>& files) { spared_ = &files; }
  // When the ration of states, which all servers share, will be full again.
  std::chrono::sys_seconds ration_full_at() const;
  void set_ration_full_at(std::chrono::sys_seconds time);

  uint64_t used() const { return used_; }
  // The quota, or less if the disk is nearly full.
  uint64_t limit() const;

  // Removes the files that have expired, counts the rest anew, and evicts the oldest until `bytes`
  // more fit, or only those are left that were used after `newest`.
  void recount(uint64_t bytes,
               std::filesystem::file_time_type newest = std::filesystem::file_time_type::max());
  // Evicts if it must, and counts `bytes` as used before they are: a writer that stops early leaves
  // the count too high, never too low.
  void reserve(uint64_t bytes);

  // Lets `fill` write a new file, which then takes the name `path`.
  void create(const std::filesystem::path& path,
              const std::function<void(const Descriptor&)>& fill) const;

 private:
  void set_used(uint64_t bytes);

  std::filesystem::path folder_;
  uint64_t quota_;
  Descriptor lock_;  // its file holds used_, and the time for the ration
  const std::set<std::filesystem::path>* spared_ = nullptr;
  uint64_t used_ = 0;
};

}  // namespace tokspur
