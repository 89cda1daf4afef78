#include "hub/checksum.h"

#include <vector>

#include "base/format.h"

namespace tokspur {

Checksum Checksum::sha256() {
  Checksum sum;
  SHA256_Init(&sum.state_.emplace<SHA256_CTX>());
  return sum;
}

Checksum Checksum::git_blob(uint64_t size) {
  Checksum sum;
  SHA1_Init(&sum.state_.emplace<SHA_CTX>());
  sum.add(formatted("blob {}", size) + '\0');
  return sum;
}

void Checksum::add(std::string_view bytes) {
  if (auto* sha1 = std::get_if<SHA_CTX>(&state_)) {
    SHA1_Update(sha1, bytes.data(), bytes.size());
  } else {
    SHA256_Update(&std::get<SHA256_CTX>(state_), bytes.data(), bytes.size());
  }
}

std::string Checksum::hex() const {
  auto ended = state_;
  std::vector<uint8_t> digest(SHA256_DIGEST_LENGTH);
  if (auto* sha1 = std::get_if<SHA_CTX>(&ended)) {
    digest.resize(SHA_DIGEST_LENGTH);
    SHA1_Final(digest.data(), sha1);
  } else {
    SHA256_Final(digest.data(), &std::get<SHA256_CTX>(ended));
  }
  std::string digits;
  for (const uint8_t byte : digest) digits += formatted("{:02x}", byte);
  return digits;
}

}  // namespace tokspur
