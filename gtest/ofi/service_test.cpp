// Endpoints that have a node and service: naming them, reaching them, and their restarts.
#include <netinet/in.h>
#include <unistd.h>

#include "ofi/rig.hpp"

namespace keel::test {
namespace {

// It stays bound, and so refuses connections and is nobody else's, until it is released.
class ReservedPort {
 public:
  ReservedPort() {
    sockaddr_in place{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t place_bytes = sizeof place;
    // Then a listener can take the port while this socket is still bound.
    const int yes = 1;
    must(setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes));
    must(bind(socket_, reinterpret_cast<sockaddr*>(&place), place_bytes));
    must(getsockname(socket_, reinterpret_cast<sockaddr*>(&place), &place_bytes));
    service = std::to_string(ntohs(place.sin_port));
  }
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;
  ~ReservedPort() { close(socket_); }

  [[nodiscard]] Node listen(Site& site) const { return site.add_service("127.0.0.1", service); }
  [[nodiscard]] fi_addr_t insert(const Site& site) const {
    return site.insert("127.0.0.1", service);
  }

  std::string service;

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
};

TEST(Ofi, ANodeOrServiceThatCannotExistIsRefused) {
  const Info hints = make_hints();
  EXPECT_FALSE(get_info(hints, "localhost", "1234", FI_NUMERICHOST));
  EXPECT_TRUE(get_info(hints, "fi_keel://127.0.0.1:1234"));
  EXPECT_TRUE(get_info(hints, "::1", "1234", FI_NUMERICHOST));
  const Site site;
  for (const char* service : {"65536", "99999999x", "-1", "no-such-service"}) {
    EXPECT_FALSE(get_info(hints, "127.0.0.1", service)) << service;
    EXPECT_FALSE(get_info(hints, nullptr, service, FI_SOURCE)) << service;
    fi_addr_t address = 0;
    EXPECT_EQ(fi_av_insertsvc(site.vector, "127.0.0.1", service, &address, 0, nullptr), 0);
    EXPECT_EQ(address, FI_ADDR_NOTAVAIL);
  }
}

TEST(Ofi, ASecondEndpointAtAServiceFindsItInUse) {
  const ReservedPort port;
  Site site;
  (void)port.listen(site);
  try {
    (void)port.listen(site);
    ADD_FAILURE() << "both listen";
  } catch (const std::runtime_error& error) {
    EXPECT_STREQ(error.what(), fi_strerror(FI_EADDRINUSE));
  }
}

TEST_P(OfiPair, TransfersToAServiceFailThroughTheQueueUntilItIsThere) {
  const ReservedPort port;
  const fi_addr_t address = port.insert(*site);
  must(send_with(one, address, 1, 0));
  const Outcome refused = one.next();
  EXPECT_EQ(refused.err, FI_EHOSTUNREACH);
  EXPECT_NE(refused.message.find(port.service), std::string::npos) << refused.message;
  retry([&] { return fi_inject(one.endpoint, nullptr, 0, address); });
  EXPECT_EQ(one.next().err, FI_EHOSTUNREACH);

  const Node server = port.listen(*site);
  for (const std::uint64_t tag : {1, 2}) must(send_with(one, address, tag, 0));
  for (const std::uint64_t tag : {1, 2}) {
    must(fi_trecv(server.endpoint, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0, 3, nullptr));
    const Outcome got = server.succeed();
    EXPECT_EQ(std::tuple(got.tag, got.source), std::tuple(tag, one.address));
  }
}

TEST_P(OfiPair, AnEntryReachesEachSuccessorAtItsServiceAndKeepsTheirMessages) {
  const ReservedPort port;
  fi_addr_t by_name = FI_ADDR_NOTAVAIL;
  for (std::uint64_t life = 0; life < 3; ++life) {
    Site far;
    const Node server = port.listen(far);
    if (life == 0) by_name = site->insert(server.name());
    send_confirmed(one, by_name, server);
    const fi_addr_t client = far.insert(one.name());
    send_confirmed(server, client, one, life + 1);
    close_with_progress(far, server, one);
  }
  for (std::uint64_t life = 0; life < 3; ++life) {
    must(fi_trecv(one.endpoint, nullptr, 0, nullptr, by_name, 0, 0xff, nullptr));
    const Outcome got = one.succeed();
    EXPECT_EQ(std::tuple(got.tag, got.source), std::tuple(life + 1, by_name));
  }
}

TEST_P(OfiPair, AMessageFromAServiceHasItsEntryAsItsSourceWheneverThatWasInserted) {
  const ReservedPort early;
  const ReservedPort late;
  const fi_addr_t early_address = early.insert(*site);
  for (int life = 0; life < 2; ++life) {
    Site far;
    const Node sender = far.add_service(life == 0 ? "127.0.0.1" : nullptr, early.service);
    send_confirmed(sender, far.insert(one.name()), one, 1);
    must(receive_with(one, 1, 0, nullptr));
    EXPECT_EQ(one.succeed().source, early_address);
    close_with_progress(far, sender, one);
  }
  Site far;
  const Node sender = late.listen(far);
  send_confirmed(sender, far.insert(one.name()), one, 1);
  const fi_addr_t late_address = late.insert(*site);
  must(fi_trecv(one.endpoint, nullptr, 0, nullptr, late_address, 1, 0, nullptr));
  EXPECT_EQ(one.succeed().source, late_address);
}

TEST_P(OfiPair, AReceiveForAServiceThatIsYetToStartWaitsAndKeepsItsTurn) {
  const ReservedPort port;
  const fi_addr_t address = port.insert(*site);
  std::array<int, 4> contexts{};
  must(fi_trecv(one.endpoint, nullptr, 0, nullptr, address, 1, 0, contexts.data()));
  for (std::size_t index = 1; index < 4; ++index) must(receive_with(one, 1, 0, &contexts[index]));
  must(send_with(one, address, 1, 0));
  EXPECT_EQ(one.next().err, FI_EHOSTUNREACH);
  must(send_with(two, one.address, 1, 0));
  EXPECT_EQ(one.succeed().op_context, &contexts[1]);

  Site far;
  const Node server = port.listen(far);
  const fi_addr_t client = far.insert(one.name());
  for (const std::size_t index : {0, 2}) {
    must(send_with(server, client, 1, 0));
    while (one.is_quiet()) (void)server.is_quiet();
    const Outcome got = one.succeed();
    EXPECT_EQ(std::tuple(got.op_context, got.source), std::tuple(&contexts[index], address));
  }
  must(fi_cancel(&one.endpoint->fid, &contexts[3]));
  EXPECT_EQ(one.next().err, FI_ECANCELED);
}

TEST_P(OfiPair, AReceiveForAServiceThatHasGoneFails) {
  const ReservedPort port;
  const fi_addr_t address = port.insert(*site);
  Site far;
  const Node server = port.listen(far);
  send_confirmed(one, address, server);
  close_with_progress(far, server, one);
  must(fi_trecv(one.endpoint, nullptr, 0, nullptr, address, 1, 0, nullptr));
  EXPECT_NE(one.next().err, 0);
}

TEST_P(OfiPair, ARestartHidesNoMessageThatItMayHaveLost) {
  const ReservedPort port;
  const fi_addr_t address = port.insert(*site);
  Site far;
  Node server = port.listen(far);
  send_confirmed(one, address, server);
  must(fi_tinject(one.endpoint, nullptr, 0, address, 1));
  far.close(server.endpoint->fid);
  server = port.listen(far);
  send_confirmed(server, far.insert(one.name()), one);
  must(send_with(one, address, 1, 0));
  EXPECT_NE(one.next().err, 0);
  send_confirmed(one, address, server);
}

TEST_P(OfiPair, RemovingAServiceThatIsBeingResolvedFailsWhatWaitsForIt) {
  const ReservedPort port;
  Site far;
  (void)port.listen(far);
  fi_addr_t address = port.insert(*site);
  must(send_with(one, address, 1, 0));
  must(fi_trecv(one.endpoint, nullptr, 0, nullptr, address, 1, 0, nullptr));
  must(fi_av_remove(site->vector, &address, 1, 0));
  for (int each = 0; each < 2; ++each) EXPECT_EQ(one.next().err, FI_ECONNABORTED);
}

}  // namespace
}  // namespace keel::test
