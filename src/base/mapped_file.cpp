#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace tokspur {
namespace {

std::string why_not_opened(const std::filesystem::path& path, int code) {
  std::error_code not_a_link;
  const std::filesystem::path target = std::filesystem::read_symlink(path, not_a_link);
  if (code == ENOENT && !not_a_link) return "a link to " + target.string() + ", which is missing";
  return std::generic_category().message(code);
}

}  // namespace

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  // O_NONBLOCK: opening a named pipe would otherwise wait for a writer.
  const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw FileError(path_.string(), why_not_opened(path_, errno));
  std::string failure;
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    failure = S_ISDIR(status.st_mode) ? "a folder, where a file is expected" : "not a regular file";
  } else if (status.st_size > 0) {
    size_ = static_cast<size_t>(status.st_size);
    void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (address == MAP_FAILED) failure = "cannot map it: " + std::generic_category().message(errno);
    address_ = static_cast<std::byte*>(address);
  }
  close(descriptor);
  if (!failure.empty()) throw FileError(path_.string(), failure);
  guard_.emplace(std::span(address_, size_));
  inode_ = status.st_ino;
  std::error_code gone;
  written_ = std::filesystem::last_write_time(path_, gone);
}

MappedFile::~MappedFile() {
  guard_.reset();
  if (address_ != nullptr) munmap(address_, size_);
}

void MappedFile::release(std::span<const std::byte> part) const {
  if (part.empty()) return;
  TOKSPUR_ASSERT(part.data() >= address_ && part.data() + part.size() <= address_ + size_);
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto offset = static_cast<size_t>(part.data() - address_);
  const size_t first = offset / page * page;
  madvise(address_ + first, offset + part.size() - first, MADV_DONTNEED);
}

// A file that was removed, or replaced under its name, is still whole in the mapping.
void MappedFile::require_unchanged() const {
  std::error_code gone;
  const std::filesystem::file_time_type written = std::filesystem::last_write_time(path_, gone);
  struct stat status{};
  const bool same_file = !gone && stat(path_.c_str(), &status) == 0 && status.st_ino == inode_;
  if (same_file && std::cmp_less(status.st_size, size_)) {
    throw FileError(path_.string(), "the file was cut short while it was being read");
  }
  if (same_file && size_ > 0 && written != written_) {
    throw FileError(path_.string(), "the file was written to while it was being read");
  }
  if (guard_.has_value() && guard_->has_faulted()) {
    throw FileError(path_.string(), "part of the file was lost while it was being read");
  }
}

std::string read_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  std::string text(file.text());
  file.require_unchanged();
  return text;
}

}  // namespace tokspur
