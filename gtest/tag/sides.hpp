// The two matching queues behind one interface, so that each test serves both.
#pragma once

#include <gtest/gtest.h>

#include "tag/posted_queue.hpp"
#include "tag/unexpected_queue.hpp"

namespace keel::detail {

struct Sent {
  Tag tag;
  Endpoint endpoint = Endpoint{1};
  Endpoint worker = Endpoint::none;  // typed alike, so that the two kinds of source can collide

  [[nodiscard]] WorkerKey worker_key() const { return static_cast<WorkerKey>(worker); }
};

struct Wish {
  Tag tag;
  Tag mask;
  Endpoint source = Endpoint::none;
  SourceKind kind = SourceKind::endpoint;

  [[nodiscard]] MatchKey key() const {
    return {tag & mask, mask, static_cast<std::uint64_t>(source), kind};
  }
  [[nodiscard]] bool is_met_by(const Sent& sent) const {
    const Endpoint name = kind == SourceKind::worker ? sent.worker : sent.endpoint;
    return ((sent.tag ^ tag) & mask) == 0 && (source == Endpoint::none || source == name);
  }
};

/// Makes the two queues alike: each is given a receive and a message, and uses the one it needs.
struct PostedSide {
  struct Entry : PostedEntry {
    Wish wish;
  };

  void push(Entry& entry, const Wish& wish, const Sent& /*sent*/) {
    entry.wish = wish;
    queue.push(entry, wish.key());
  }
  Entry* find(const Wish& /*wish*/, const Sent& sent) {
    return static_cast<Entry*>(queue.find(sent.tag, sent.endpoint, sent.worker_key()));
  }
  static bool matches(const Entry& entry, const Wish& /*wish*/, const Sent& sent) {
    return entry.wish.is_met_by(sent);
  }

  PostedQueue queue{1};
};

struct UnexpectedSide {
  struct Entry : UnexpectedEntry {
    Sent sent;
  };

  void push(Entry& entry, const Wish& /*wish*/, const Sent& sent) {
    entry.sent = sent;
    queue.push(entry, sent.tag, sent.endpoint, sent.worker_key());
  }
  Entry* find(const Wish& wish, const Sent& /*sent*/) {
    return static_cast<Entry*>(queue.find(wish.key()));
  }
  static bool matches(const Entry& entry, const Wish& wish, const Sent& /*sent*/) {
    return wish.is_met_by(entry.sent);
  }

  UnexpectedQueue queue{2};
};

using Sides = testing::Types<PostedSide, UnexpectedSide>;

/// Mixes the bits of `number`, one to one.
inline Tag scramble(Tag number) {
  for (int round = 0; round < 3; ++round) {
    number = (number + 1) * 0xd6e8feb86659fd93;
    number ^= number >> 32;
  }
  return number;
}

}  // namespace keel::detail
