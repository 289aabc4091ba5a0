// How connections end: peers that die, endpoints that close, and peers that never read.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "keel/context.hpp"
#include "ofi/rig.hpp"
#include "ofi/wire.hpp"

namespace keel::test {
namespace {

using ofi::RmaReply;
using ofi::RmaRequest;

// Sends its name, offers the name that it gets a large message and a small one, and stops.
[[noreturn]] void be_doomed(int socket) {
  Site site;
  const Node node = site.add_node();
  FabricName name = node.name();
  if (write(socket, &name, sizeof name) == sizeof name &&
      read(socket, &name, sizeof name) == sizeof name) {
    const Data large(rendezvous_bytes);
    const fi_addr_t parent = site.insert(name);
    must(fi_tsend(node.endpoint, large.data(), large.size(), nullptr, parent, 3, nullptr));
    must(send_with(node, parent, 1, FI_DELIVERY_COMPLETE));
    node.succeed();
    raise(SIGSTOP);
  }
  _exit(1);
}

TEST_P(OfiPair, ADeadPeerFailsWhatWasPendingOnItAndTheOthersGoOn) {
  std::array<int, 2> sockets{};
  must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()));
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) be_doomed(sockets[1]);
  FabricName name = one.name();
  EXPECT_EQ(write(sockets[0], &name, sizeof name), std::ssize(name));
  EXPECT_EQ(read(sockets[0], &name, sizeof name), std::ssize(name));
  const fi_addr_t doomed = site->insert(name);
  while (waitpid(child, nullptr, WUNTRACED | WNOHANG) == 0) EXPECT_TRUE(one.is_quiet());

  Data buffer(rendezvous_bytes);
  Data greeting(2);
  must(fi_trecv(one.endpoint, greeting.data(), 2, nullptr, FI_ADDR_UNSPEC, 9, 0, nullptr));
  must(fi_trecv(one.endpoint, buffer.data(), 8, nullptr, doomed, 2, 0, nullptr));
  must(fi_tsend(one.endpoint, buffer.data(), buffer.size(), nullptr, doomed, 2, nullptr));
  must(send_with(one, doomed, 2, FI_TRANSMIT_COMPLETE));
  must(fi_read(one.endpoint, buffer.data(), 8, nullptr, doomed, 0, 1, nullptr));
  must(fi_write(one.endpoint, buffer.data(), buffer.size(), nullptr, doomed, 0, 1, nullptr));
  const std::uint64_t operand = 1;
  std::uint64_t fetched = 0;
  must(fi_atomic(one.endpoint, &operand, 1, nullptr, doomed, 0, 1, FI_UINT64, FI_SUM, nullptr));
  must(fi_fetch_atomic(one.endpoint, &operand, 1, nullptr, &fetched, nullptr, doomed, 0, 1,
                       FI_UINT64, FI_SUM, nullptr));
  Data from_anybody(200);
  Data from_doomed(200);
  must(post_multi_receive(one, from_anybody));
  must(post_multi_receive(one, from_doomed, doomed));
  fi_context small{};
  fi_context large{};
  EXPECT_EQ(peek(one, 1, FI_CLAIM, &small).err, 0);
  EXPECT_EQ(peek(one, 3, FI_CLAIM, &large).err, 0);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  for (int pending = 0; pending < 8; ++pending) {
    const Outcome outcome = one.next();
    EXPECT_EQ(outcome.err, FI_ECONNRESET);
    EXPECT_NE(outcome.message.find("the endpoint to"), std::string::npos) << outcome.message;
  }
  EXPECT_TRUE(one.is_quiet());
  // Each later transfer tries to connect, and fails through the queue.
  const std::array<std::function<ssize_t()>, 6> later{
      [&] { return send_with(one, doomed, 2, 0); },
      [&] { return fi_inject(one.endpoint, nullptr, 0, doomed); },
      [&] { return fi_read(one.endpoint, buffer.data(), 8, nullptr, doomed, 0, 1, nullptr); },
      [&] { return fi_inject_write(one.endpoint, nullptr, 0, doomed, 0, 1); },
      [&] { return fi_trecv(one.endpoint, nullptr, 0, nullptr, doomed, 2, 0, nullptr); },
      [&] { return post_multi_receive(one, from_doomed, doomed); }};
  for (const auto& transfer : later) {
    must(transfer());
    const int error = one.next().err;
    EXPECT_TRUE(error == FI_EHOSTUNREACH || error == FI_ECONNRESET) << error;
  }
  must(receive_with(one, 0, FI_CLAIM, &small));
  EXPECT_EQ(one.succeed().source, doomed);
  must(receive_with(one, 0, FI_CLAIM, &large, &buffer));
  EXPECT_EQ(one.next().err, FI_ECONNRESET);

  retry([&] { return fi_inject(two.endpoint, "hi", 2, one.address); });
  EXPECT_EQ(one.succeed().op_context, &from_anybody);
  retry([&] { return fi_tinject(two.endpoint, "hi", 2, one.address, 9); });
  EXPECT_EQ(one.succeed().source, two.address);
  for (const int socket : sockets) close(socket);
}

TEST_P(OfiPair, ASendThatCrossesItsPeersCloseIsNotConfirmed) {
  Site far;
  const Node target = far.add_node();
  far.insert(one.name());
  const fi_addr_t address = site->insert(target.name());
  send_confirmed(one, address, target);
  must(send_with(one, address, 1, FI_TRANSMIT_COMPLETE));
  must(fi_trecv(one.endpoint, nullptr, 0, nullptr, address, 1, 0, nullptr));
  const std::jthread closer([&] { far.close(target.endpoint->fid); });
  for (const std::uint64_t side : {FI_SEND, FI_RECV}) {
    const Outcome outcome = one.next();
    EXPECT_EQ(std::tuple(outcome.err, outcome.flags), std::tuple(FI_ESHUTDOWN, FI_TAGGED | side));
  }
}

TEST_P(OfiPair, ASendThatNeedsConfirmationSeesACloseThatHasArrived) {
  Site far;
  const Node target = far.add_node();
  far.insert(one.name());
  const fi_addr_t address = site->insert(target.name());
  send_confirmed(one, address, target);
  far.close(target.endpoint->fid);
  for (int each = 0; each < 2; ++each) {
    must(send_with(one, address, 1, FI_DELIVERY_COMPLETE));
    EXPECT_EQ(one.next().err, FI_ESHUTDOWN);
  }
}

TEST_P(OfiPair, APeerThatWasRemovedIsClosedInOrder) {
  Data buffer(100);
  must(fi_trecv(two.endpoint, nullptr, 0, nullptr, one.address, 2, 0, nullptr));
  must(post_multi_receive(two, buffer, one.address));
  must(send_with(one, two.address, 1, FI_TRANSMIT_COMPLETE));
  one.succeed();
  for (Node* node : {&one, &two}) must(fi_av_remove(site->vector, &node->address, 1, 0));
  site->close(one.endpoint->fid);
  EXPECT_EQ(two.next().err, FI_ESHUTDOWN);
  EXPECT_EQ(two.next().err, FI_ESHUTDOWN);
}

// A worker that speaks the provider's protocol by hand.
struct RawPeer {
  RawPeer(const Site& site, const Node& node) {
    FabricName name{};
    std::memcpy(name.data(), worker.short_address().value().data(), short_address_bytes);
    address = site.insert(name);
    name = node.name();
    connection = worker.connect(std::as_bytes(std::span(name).first(short_address_bytes))).value();
    const Request greeting = worker.send(connection, 0, {}, {.synchronous = true});
    must(receive_with(node, 0, 0, nullptr));
    while (node.is_quiet()) worker.progress();
    node.succeed();
    while (worker.test(greeting).status == Status::pending) {
      worker.progress();
      EXPECT_TRUE(node.is_quiet());
    }
  }

  void send(HandlerId handler, const auto& head) {
    (void)worker.send_active(connection, handler, {&head, sizeof head}, {});
  }

  Worker worker = Context::create().value().create_worker().value();
  Endpoint connection = Endpoint::none;
  fi_addr_t address = FI_ADDR_NOTAVAIL;
};

TEST_P(OfiPair, AClosingEndpointStillConfirmsTheMessagesThatItHasHad) {
  RawPeer raw(*site, one);
  std::optional<RmaReply> reply;
  raw.worker.on_active(ofi::reply_handler, [&](ActiveMessage message) {
    reply = ofi::take_head<RmaReply>(message.header);
  });
  // The request to confirm the first message comes as late as it can.
  raw.worker.on_active(ofi::request_handler, [&](ActiveMessage message) {
    raw.send(ofi::request_handler, RmaRequest{.id = 7});
    raw.send(ofi::reply_handler, RmaReply{ofi::take_head<RmaRequest>(message.header)->id});
  });
  const std::jthread closer([&] { site->close(one.endpoint->fid); });
  raw.worker.wait_until(
      [&] { return raw.worker.info(raw.connection)->state > EndpointState::closing; });
  ASSERT_TRUE(reply);
  EXPECT_EQ(std::tuple(reply->id, reply->status), std::tuple(7, Status::ok));
}

TEST(Ofi, APeerThatNeverReadsItsRepliesLosesItsConnectionAndTheOthersGoOn) {
  Site site;
  const Node node = site.add_node();
  Data memory(rendezvous_bytes);
  site.add_region(memory.data(), memory.size(), 5);
  RawPeer raw(site, node);
  raw.worker.on_active(ofi::reply_handler,
                       [&](const ActiveMessage& reply) { (void)raw.worker.keep(reply); });
  must(fi_trecv(node.endpoint, nullptr, 0, nullptr, raw.address, 1, 0, nullptr));
  const struct {
    RmaRequest request{.kind = RmaRequest::Kind::read, .extent_count = 1};
    ofi::Extent extent{.key = 5, .size_bytes = rendezvous_bytes};
  } read;
  std::size_t asked = 0;
  for (; node.is_quiet(); ++asked) {
    ASSERT_LT(asked, ofi::max_unsent_replies + ofi::queue_size);
    raw.send(ofi::request_handler, read);
    raw.worker.progress();
  }
  EXPECT_GT(asked, ofi::max_unsent_replies);
  EXPECT_EQ(node.next().err, FI_ECONNABORTED);
  const Node other = site.add_node();
  must(fi_read(other.endpoint, memory.data(), 8, nullptr, node.address, 8, 5, nullptr));
  other.succeed();
}

}  // namespace
}  // namespace keel::test
