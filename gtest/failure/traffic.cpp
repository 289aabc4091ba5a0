// Keeps a few messages of each kind in flight, and checks each one's order, length and bytes.
// Beside them, it writes to the peer's regions and reads that back.
#include "failure/traffic.hpp"

#include <algorithm>
#include <cstring>

namespace keel::test {
namespace {

constexpr int messages_in_flight = 2;
constexpr std::size_t longest_payload_bytes = 400 * kib;
constexpr std::size_t payload_offsets = 4093;
// Every payload is a slice of this array, so making and checking one costs almost nothing.
const Bytes all_payloads = pattern(longest_payload_bytes + payload_offsets, 1);

constexpr Tag allocated_key_tag = 6;
constexpr Tag registered_key_tag = 7;
constexpr std::size_t counter_bytes = 8;

// A peer's regions disappear when it dies, and mapped access may notice that before the endpoint
// fails. So `invalid_key` counts too.
bool is_end_of_endpoint(Status status) {
  return status == Status::invalid_key || status == Status::peer_failed ||
         status == Status::outcome_unknown || status == Status::unreachable ||
         status == Status::closed || status == Status::aborted;
}

}  // namespace

// A message of the first flow makes the other side start its own traffic. On every transport, a
// flow is either all eager or all rendezvous. A mixed one would have gaps after a death, which
// loses the rendezvous messages and keeps the eager ones.
const std::vector<Traffic::Flow> Traffic::flows{{1, true, 0, 2 * kib},
                                                {2, true, 65 * kib, 130 * kib},
                                                {3, false, 0, 64},
                                                {4, false, kib, 8 * kib},
                                                {5, false, 65 * kib, longest_payload_bytes}};

const Traffic::Flow Traffic::puts{0, false, 0, 96 * kib};

ConstBytes Traffic::Flow::payload(std::uint64_t number) const {
  const std::uint64_t mixed = (number * 8 + tag) * 0x9e3779b97f4a7c15 >> 16U;
  return ConstBytes(all_payloads)
      .subspan(mixed % payload_offsets, least_bytes + mixed % (most_bytes - least_bytes + 1));
}

Traffic::Traffic(Worker& worker) : worker_(worker) {
  // The first region opens files that stay open. Do that now, before tests count descriptors.
  worker.deregister(worker.allocate(1).value());
  for (const Flow& flow : flows) {
    if (!flow.is_active) continue;
    worker.on_active(static_cast<HandlerId>(flow.tag),
                     [this, &flow](const ActiveMessage& message) { on_active(flow, message); });
  }
}

Traffic::~Traffic() {
  worker_ = Worker();
  EXPECT_EQ(sessions_.size(), 0U) << "some operations never completed";
}

void Traffic::start(Endpoint endpoint) {
  const auto [entry, is_new] = sessions_.try_emplace(endpoint, Session{endpoint});
  if (!is_new) return;
  start_messages(entry->second);
  start_access(entry->second);
}

bool Traffic::has_used_regions(Endpoint endpoint) const {
  const auto session = sessions_.find(endpoint);
  if (session == sessions_.end()) return false;
  const auto has_finished_a_round = [](const auto& each) { return each.second.rounds > 1; };
  return std::ranges::count_if(session->second.remote_regions, has_finished_a_round) == 2;
}

// A close refuses each RTS that has no posted receive, so a later receive could see a gap. Hence
// the only receive that is posted from now on is one that nothing matches. It keeps the session
// alive until the peer has sent its last message.
Request Traffic::close(Endpoint endpoint) {
  Session& session = sessions_.at(endpoint);
  session.is_closing = true;
  track(session, worker_.receive({.tag = 0, .source = endpoint}, {}));
  return worker_.close(endpoint);
}

void Traffic::start_messages(Session& session) {
  for (const Flow& flow : flows) {
    for (int count = 0; count < messages_in_flight; ++count) send(session, flow);
    if (!flow.is_active) receive(session, flow);
  }
}

void Traffic::start_access(Session& session) {
  const std::size_t size_bytes = counter_bytes + puts.most_bytes;
  const auto memory = allocate(size_bytes);
  std::memset(memory.get(), 0, counter_bytes);
  for (const Tag tag : {allocated_key_tag, registered_key_tag}) {
    const auto region = tag == allocated_key_tag
                            ? worker_.allocate(size_bytes)
                            : worker_.register_memory({memory.get(), size_bytes});
    ASSERT_TRUE(region.ok()) << region.error().message;
    const auto own_key = std::make_shared<Bytes>(worker_.pack_key(region.value()).value());
    const auto peers_key = std::make_shared<Bytes>(own_key->size());
    session.own_regions.emplace_back(
        nullptr, [this, memory, own_key, id = region.value()](void*) { worker_.deregister(id); });
    track(session, worker_.send(session.endpoint, tag, *own_key));
    track(session, worker_.receive({.tag = tag, .source = session.endpoint}, *peers_key),
          [&session, tag, peers_key](const Envelope& /*message*/) {
            session.remote_regions[tag] = {RemoteKey::unpack(*peers_key).value()};
          });
  }
}

// Each arriving message starts one round of RMA. Mapped access completes at once, so rounds that
// started each other would never let the worker sleep.
void Traffic::access(Session& session, RemoteRegion& remote) {
  if (std::exchange(remote.is_busy, true)) return;
  const Endpoint peer = session.endpoint;
  const ConstBytes payload = puts.payload(remote.rounds);
  const auto memory = allocate(payload.size());
  const Atomic one = Atomic::of(AtomicOp::add, std::uint64_t{1});
  track(session,
        worker_.put(peer, remote.key, counter_bytes, payload, {.signal = Signal{.update = one}}));
  worker_.fence(peer);
  track(session, worker_.get(peer, remote.key, counter_bytes, {memory.get(), payload.size()}),
        [memory, payload](const Envelope& /*none*/) {
          EXPECT_EQ(std::memcmp(memory.get(), payload.data(), payload.size()), 0);
        });
  track(session, worker_.atomic(peer, remote.key, 0, one, &remote.fetched),
        [&remote, wanted = 2 * remote.rounds++ + 1](const Envelope& /*none*/) {
          EXPECT_EQ(remote.fetched, wanted);
        });
  track(session, worker_.flush(peer),
        [&remote](const Envelope& /*none*/) { remote.is_busy = false; });
}

void Traffic::send(Session& session, const Flow& flow) {
  const std::uint64_t number = session.sent[flow.tag]++;
  const ConstBytes payload = flow.payload(number);
  const SendOptions options{.immediate = number};
  const auto id = static_cast<HandlerId>(flow.tag);
  track(session, flow.is_active ? worker_.send_active(session.endpoint, id, {}, payload, options)
                                : worker_.send(session.endpoint, flow.tag, payload, options));
}

// A buffer is freed as its receive completes, so that AddressSanitizer sees any later write.
std::shared_ptr<std::byte> Traffic::allocate(std::size_t size_bytes) {
  buffer_bytes_ += size_bytes;
  return {new std::byte[size_bytes], [this, size_bytes](const std::byte* memory) {
            buffer_bytes_ -= size_bytes;
            delete[] memory;
          }};
}

void Traffic::receive(Session& session, const Flow& flow) {
  const std::size_t size_bytes = flow.payload(session.received[flow.tag]).size();
  const auto memory = allocate(size_bytes);
  const MutableBytes buffer(memory.get(), size_bytes);
  track(session, worker_.receive({.tag = flow.tag, .source = session.endpoint}, buffer),
        [this, &session, &flow, memory, buffer](const Envelope& message) {
          check_order(session, message);
          check_and_answer(session, flow, message, buffer);
          if (!session.is_closing) receive(session, flow);
        });
}

void Traffic::on_active(const Flow& flow, const ActiveMessage& arrived) {
  start(arrived.message.source);
  Session& session = sessions_.at(arrived.message.source);
  check_order(session, arrived.message);
  if (!arrived.rendezvous) return check_and_answer(session, flow, arrived.message, arrived.payload);
  const auto memory = allocate(arrived.message.length);
  const MutableBytes buffer(memory.get(), arrived.message.length);
  track(session, worker_.receive(worker_.keep(arrived).value(), buffer),
        [this, &session, &flow, memory, buffer](const Envelope& message) {
          check_and_answer(session, flow, message, buffer);
        });
}

void Traffic::check_order(Session& session, const Envelope& message) {
  EXPECT_EQ(message.source, session.endpoint);
  EXPECT_EQ(message.immediate.value(), session.received[message.tag]++) << "tag " << message.tag;
}

void Traffic::check_and_answer(Session& session, const Flow& flow, const Envelope& message,
                               ConstBytes bytes) {
  const ConstBytes wanted = flow.payload(message.immediate.value());
  EXPECT_TRUE(message.length == wanted.size() && bytes.size() == wanted.size() &&
              (wanted.empty() || std::memcmp(bytes.data(), wanted.data(), wanted.size()) == 0))
      << "message " << *message.immediate << " with tag " << flow.tag << " is wrong";
  on_payload(session.endpoint);
  send(session, flow);
  for (auto& [tag, remote] : session.remote_regions) access(session, remote);
}

void Traffic::track(Session& session, Request request,
                    const std::function<void(const Envelope&)>& on_success) {
  ++session.outstanding;
  const Status status = worker_.on_complete(request, [=, this, &session](const Completion& done) {
    EXPECT_TRUE(done.status == Status::ok || is_end_of_endpoint(done.status)) << done.status;
    failure_count_ += done.status == Status::ok ? 0 : 1;
    if (done.status == Status::ok && on_success) on_success(done.message);
    if (--session.outstanding > 0) return;
    const Endpoint ended = session.endpoint;
    const auto regions = std::move(session.own_regions);
    sessions_.erase(ended);
    worker_.on_complete(worker_.close(ended), [regions](const Completion& /*closed*/) {});
  });
  if (status == Status::ok) return;
  EXPECT_EQ(status, Status::aborted);
  --session.outstanding;
}

}  // namespace keel::test
