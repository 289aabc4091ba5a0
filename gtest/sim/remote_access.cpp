// Posts an exchange's remote access, and compares the region with the statuses.
#include "sim/remote_access.hpp"

#include <algorithm>
#include <cstring>

#include "support/checks.hpp"

namespace keel::test {
namespace {

using Words = std::vector<std::uint64_t>;

// The region is a word for signals and atomics, and then the data.
constexpr std::size_t data_offset = sizeof(std::uint64_t);

struct RemoteAccess {
  Words region;
  Words buffer;  // freed when the operation completes
  RemoteKey key;
  Endpoint endpoint = Endpoint::none;
  Words fetched;
  Status status = Status::pending;
  Status flushed = Status::pending;

  [[nodiscard]] Words data() const { return {region.begin() + 1, region.end()}; }
  [[nodiscard]] bool may_have_acted() const {
    return status == Status::ok || status == Status::outcome_unknown;
  }
};

Words numbered_words(std::size_t size_bytes) {
  static const Words all = [] {
    Words words(50'000);
    for (std::size_t index = 0; index < words.size(); ++index) words[index] = ~index;
    return words;
  }();
  return {all.data(), all.data() + size_bytes / sizeof(std::uint64_t)};
}

RemoteAccess& open_region(Exchange& exchange, std::size_t data_bytes,
                          const std::function<void(const RemoteAccess&)>& check) {
  const auto access = std::make_shared<RemoteAccess>();
  exchange.check_at_end([access, check] { check(*access); });
  access->region.resize(1 + data_bytes / sizeof(std::uint64_t));
  Worker& server = exchange.worker(Exchange::server);
  const Region region =
      server.register_memory(std::as_writable_bytes(std::span(access->region))).value();
  access->key = RemoteKey::unpack(server.pack_key(region).value()).value();
  access->endpoint = exchange.endpoint(Exchange::client);
  return *access;
}

void track_access(Exchange& exchange, RemoteAccess& access, Request request) {
  exchange.track(Exchange::client, request, [&access](const Completion& completion) {
    EXPECT_EQ(std::exchange(access.status, completion.status), Status::pending);
    access.fetched = access.buffer;
    std::memset(access.buffer.data(), 0, std::span(access.buffer).size_bytes());
    access.buffer = Words();
  });
}

void track_flush(Exchange& exchange, RemoteAccess& access, Target target) {
  exchange.track(Exchange::client, exchange.worker(Exchange::client).flush(target),
                 [&access](const Completion& completion) { access.flushed = completion.status; });
}

}  // namespace

void start_put(Exchange& exchange, std::size_t size_bytes, bool with_signal) {
  RemoteAccess& access = open_region(exchange, size_bytes, [=](const RemoteAccess& ended) {
    const Words data = ended.data();
    const std::uint64_t signal = ended.region.front();
    if (ended.flushed == Status::ok) {
      EXPECT_EQ(signal, with_signal ? 1U : 0U);
    }
    if (ended.flushed == Status::ok || signal != 0) {
      EXPECT_TRUE(data == numbered_words(size_bytes));
    }
    EXPECT_TRUE(ended.may_have_acted() || data == Words(data.size())) << ended.status;
  });
  access.buffer = numbered_words(size_bytes);
  PutOptions options;
  if (with_signal) options.signal = {.update = Atomic::of(AtomicOp::add, std::uint64_t{1})};
  Worker& client = exchange.worker(Exchange::client);
  track_access(exchange, access,
               client.put(access.endpoint, access.key, data_offset, access.buffer, options));
  track_flush(exchange, access, access.endpoint);
}

void start_get(Exchange& exchange, std::size_t size_bytes) {
  RemoteAccess& access = open_region(exchange, size_bytes, [=](const RemoteAccess& ended) {
    EXPECT_TRUE(ended.data() == numbered_words(size_bytes));
    EXPECT_TRUE(ended.status != Status::ok || ended.fetched == ended.data());
    EXPECT_NE(ended.status, Status::outcome_unknown);
  });
  const Words content = numbered_words(size_bytes);
  std::copy(content.begin(), content.end(), access.region.begin() + 1);
  access.buffer.resize(content.size());
  Worker& client = exchange.worker(Exchange::client);
  track_access(exchange, access,
               client.get(access.endpoint, access.key, data_offset, access.buffer));
}

void start_batch(Exchange& exchange, bool is_put) {
  static constexpr std::size_t block_bytes = 25'000;
  static constexpr std::size_t count = 4;
  constexpr HandlerId landed = 8;
  const auto notifications = std::make_shared<int>(0);
  RemoteAccess& access = open_region(exchange, count * block_bytes, [=](const RemoteAccess& ended) {
    EXPECT_LE(*notifications, ended.status == Status::ok ? 1 : 0) << ended.status;
    const Words moved = is_put ? ended.data() : ended.fetched;
    EXPECT_TRUE(ended.status != Status::ok || moved == numbered_words(count * block_bytes));
    if (is_put) {
      EXPECT_TRUE(ended.may_have_acted() || moved == Words(moved.size())) << ended.status;
    } else {
      EXPECT_NE(ended.status, Status::outcome_unknown);
    }
  });
  const Words content = numbered_words(count * block_bytes);
  access.buffer = is_put ? content : Words(content.size());
  if (!is_put) std::copy(content.begin(), content.end(), access.region.begin() + 1);

  Worker& server = exchange.worker(Exchange::server);
  server.on_active(landed, [&access, notifications](const ActiveMessage&) {
    ++*notifications;
    EXPECT_TRUE(access.data() == numbered_words(count * block_bytes));
  });
  // The same memory under a second key makes a second group.
  const Region again =
      server.register_memory(std::as_writable_bytes(std::span(access.region))).value();
  const std::array keys{access.key, RemoteKey::unpack(server.pack_key(again).value()).value()};
  const MutableBytes buffer = std::as_writable_bytes(std::span(access.buffer));
  std::vector<GetBlock> gets;
  std::vector<PutBlock> puts;
  for (std::size_t index = 0; index < count; ++index) {
    const std::size_t offset = index * block_bytes;
    gets.push_back({buffer.subspan(offset, block_bytes), &keys[index % 2], data_offset + offset});
    puts.push_back({gets.back().local, gets.back().key, gets.back().offset});
  }
  const BatchOptions options{.notification = Notification{.id = landed}};
  Worker& client = exchange.worker(Exchange::client);
  track_access(exchange, access,
               is_put ? client.put_batch(access.endpoint, puts, options)
                      : client.get_batch(access.endpoint, gets, options));
}

void start_atomic(Exchange& exchange, AtomicOp op, bool fetches) {
  static constexpr std::uint64_t before = 12;
  const std::uint64_t operand = op == AtomicOp::max ? 20 : 10;
  // In the order of `AtomicOp`.
  constexpr std::array<std::uint64_t, 8> results{22, 8, 14, 6, 10, 20, 10, 10};
  const std::uint64_t after = results.at(static_cast<std::size_t>(op));

  RemoteAccess& access = open_region(exchange, 0, [=](const RemoteAccess& ended) {
    const std::uint64_t word = ended.region.front();
    if ((fetches ? ended.status : ended.flushed) == Status::ok) {
      EXPECT_EQ(word, after);
      EXPECT_EQ(ended.fetched.front(), fetches ? before : 0);
    }
    EXPECT_TRUE(word == before || (word == after && ended.may_have_acted())) << word;
  });
  access.region.front() = before;
  access.buffer.resize(1);
  Worker& client = exchange.worker(Exchange::client);
  track_access(exchange, access,
               client.atomic(access.endpoint, access.key, 0, Atomic::of(op, operand, before),
                             fetches ? access.buffer.data() : nullptr));
  if (!fetches) track_flush(exchange, access, {});
}

}  // namespace keel::test
