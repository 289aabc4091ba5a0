// Says how to replay the current seed if the process crashes, or hangs in it.
#pragma once

#include <string_view>

namespace keel::tools {

/// Catches fatal signals, a sanitizer's report, and the alarm that `set_last_words` sets.
void prepare_last_words();
/// The process is ended if it takes far too long to get to the next call. Empty for nothing.
void set_last_words(std::string_view words);

}  // namespace keel::tools
