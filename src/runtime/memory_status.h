// The sections of /status on memory and on the disk tier. Safe on any thread.
#pragma once

#include "cache/disk/disk_cache.h"
#include "memory/ledger.h"
#include "memory/pressure.h"
#include "server/json.h"

namespace tokspur {

// `model` is the ledger of the memory that holds the model, which may be `host`.
JsonText memory_status_json(const Ledger& host, const Ledger& model, Pressure pressure);

// Null without a tier.
JsonText disk_status_json(const DiskCache* disk);

}  // namespace tokspur
