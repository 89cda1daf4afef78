// The hub's two checksums: SHA-256 for large files, and Git's blob id, a SHA-1, for the rest.
#pragma once

// CommonCrypto offers libcrypto's older interface, whose states are plain values.
#ifdef __APPLE__
#define COMMON_DIGEST_FOR_OPENSSL
#include <CommonCrypto/CommonDigest.h>
#else
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>
#endif

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

namespace tokspur {

class Checksum {
 public:
  static Checksum sha256();
  static Checksum git_blob(uint64_t size);

  // Less than 4 GiB at a time.
  void add(std::string_view bytes);
  // Of all that was added, in lower case.
  std::string hex() const;

 private:
  Checksum() = default;

  std::variant<SHA256_CTX, SHA_CTX> state_;
};

}  // namespace tokspur
