// What suits a machine: the default model and the context. Pure logic.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tokspur {

// From the memory that may be used on a GPU, if there is one, and on the host.
std::string_view default_model(std::optional<uint64_t> gpu_bytes, uint64_t host_bytes);

// Where the MTP head of an MLX model is published, since conversion drops it. Empty if unknown.
std::string head_repository(std::string_view model_name);

// What the ledger keeps free for requests. A larger one makes the caches give way.
uint64_t request_room(uint64_t ceiling);

uint64_t default_disk_quota(uint64_t disk_bytes);

struct ContextRoom {
  uint32_t trained = 0;  // positions
  uint64_t ceiling = 0;  // the rest are bytes
  uint64_t weights = 0;
  uint64_t working = 0;  // scratch and recurrent states
  uint64_t per_token = 0;
  uint64_t process = 0;  // with the room for requests; on a separate GPU, its driver
};

// `wanted` or, for 0, as much as fits. Throws MemoryError, with the sums, if it does not fit or is
// too small to be of use.
uint32_t choose_context(uint32_t wanted, const ContextRoom& room);

// "96G", "1.5GiB", "128m", "4096": units are powers of 1024. Nothing if it is not a size.
std::optional<uint64_t> parse_size(std::string_view text);

}  // namespace tokspur
