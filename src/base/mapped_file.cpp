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
}

MappedFile::~MappedFile() {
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

std::string read_file(const std::filesystem::path& path) {
  return std::string(MappedFile(path).text());
}

}  // namespace tokspur
