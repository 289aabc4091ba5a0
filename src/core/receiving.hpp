// Tag matching: receives meet messages, whichever comes first.
#pragma once

#include <optional>

#include "core/engine.hpp"

namespace keel::detail {

Request post_receive(Engine& engine, const Match& match, const MutableBuffers& buffer,
                     const Deadline& deadline);
Request post_receive(Engine& engine, Claim claim, const MutableBuffers& buffer,
                     const Deadline& deadline);

/// The unexpected message that a receive would match; null if there is none yet.
Result<Message*> probe(Engine& engine, const Match& match);
/// Null unless `claim` names a message that has been claimed.
[[nodiscard]] Message* find_claimed(Engine& engine, Claim claim);

void on_eager_tag(Connection& connection, const MessageHead& head, ConstBytes payload);
void on_rts_tag(Connection& connection, const Rts& rts);

/// Ends the receives from any source, which no endpoint's end does.
void abort_posted_receives(Engine& engine);

}  // namespace keel::detail
