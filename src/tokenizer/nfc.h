// Unicode's Normalization Form C.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tokspur {

// Characters newer than the version are left alone. The `tokenizers` library, and so the text that
// models learnt from, follows Unicode 9.
enum class NfcVersion : uint8_t { unicode_9, unicode_16 };

// Bytes that are not UTF-8 are kept. The ascending `offsets` into the text become offsets into the
// result; one inside a cluster of characters that changed moves to the cluster's start.
std::string to_nfc(std::string_view text, NfcVersion version, std::span<size_t> offsets = {});

}  // namespace tokspur
