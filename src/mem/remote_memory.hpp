// Maps a peer's region for the program itself.
#pragma once

#include "mem/key.hpp"

namespace keel::detail {

/// `key` is one of `process`'s, which is zero if the peer shares no memory with this process.
Result<RemoteMemory> map_remote_memory(int process, const KeyFields& key);

}  // namespace keel::detail
