// Who may set a lane up, and what each side is told when that fails.
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <filesystem>
#include <iterator>

#include "transports/shm/barrier.hpp"
#include "transports/shm/rig.hpp"

namespace keel::detail::shm {
namespace {

// Lowers a soft limit while it lives.
class LoweredLimit : Pinned {
 public:
  LoweredLimit(decltype(RLIMIT_NOFILE) resource, rlim_t value) : resource_(resource) {
    getrlimit(resource_, &before_);
    const rlimit lowered{value, before_.rlim_max};
    EXPECT_EQ(setrlimit(resource_, &lowered), 0);
  }
  ~LoweredLimit() { setrlimit(resource_, &before_); }

 private:
  decltype(RLIMIT_NOFILE) resource_;
  rlimit before_{};
};

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

std::optional<Notice> refusal_on(const Node& server, const Descriptor& socket) {
  ReceivedNotices notices;
  EXPECT_TRUE(server.run_until([&] {
    notices = receive_notices(socket);
    return notices.refusal || notices.hung_up;
  }));
  return notices.refusal;
}

TEST(ShmSetup, ALocatorOfTheWrongSizeIsAnError) {
  const Node node;
  for (const std::size_t size_bytes : {0, 15, 17, 200}) {
    EXPECT_TRUE(is_error(node.transport->routes(Bytes(size_bytes)).error(),
                         Status::invalid_argument, "damaged"));
  }
}

TEST(ShmSetup, AWorkerThatHasGoneIsUnreachable) {
  Node client;
  const Bytes locator = Node().locator;
  const End& end = client.dial(locator);
  EXPECT_FALSE(end.send(pattern(8, 1)));
  EXPECT_TRUE(is_error(client.failure_of(end), Status::unreachable, "nothing listens"));
}

TEST(ShmSetup, AFullBacklogDelaysADialerForAsLongAsThePeerLives) {
  Node client;
  const Bytes locator = Node().locator;
  const SocketName name = socket_name(locator);
  Descriptor listener = make_socket().value();
  ASSERT_EQ(bind(listener.get(), name.address(), name.size_bytes()), 0);
  ASSERT_EQ(listen(listener.get(), 0), 0);
  client.dial(locator);
  const End& second = client.dial(locator);
  client.settle();
  EXPECT_FALSE(second.send(pattern(8, 1)));

  const Descriptor first = Descriptor::open([&] { return accept(listener.get(), {}, {}); });
  EXPECT_TRUE(client.run_until([&] { return second.writable_calls != 0; }));
  const End& third = client.dial(locator);
  listener.reset();
  EXPECT_TRUE(is_error(client.failure_of(third), Status::unreachable));
}

TEST(ShmSetup, BadOffersAreRefusedAndLeaveNothingOpen) {
  const Node server;
  const std::ptrdiff_t before = open_descriptors();
  const auto answer_to = [&](const Descriptor& file, const Offer& offer = {}) {
    const Descriptor socket = connect_to(server);
    EXPECT_TRUE(send_offer(socket, file, offer));
    return refusal_on(server, socket);
  };
  const auto good_file = [] { return make_segment_file(min_ring_bytes).value(); };
  EXPECT_EQ(answer_to(good_file(), {.version = layout_version + 1}), Notice::other_version);
  EXPECT_EQ(answer_to(good_file(), {.magic = {'G', 'E', 'T', ' '}}), Notice::bad_offer);
  for (const std::size_t ring_bytes : {0UL, 4 * kib, min_ring_bytes + 64, 2 * max_ring_bytes}) {
    EXPECT_EQ(answer_to(make_segment_file(ring_bytes).value()), Notice::bad_offer);
  }
  EXPECT_EQ(answer_to(make_socket().value()), Notice::bad_offer);
  Descriptor unsealed = Descriptor::open([] { return memfd_create("test", MFD_ALLOW_SEALING); });
  ASSERT_EQ(ftruncate(unsealed.get(), 2 * min_ring_bytes), 0);
  EXPECT_EQ(answer_to(unsealed), Notice::bad_offer);
  unsealed.reset();

  EXPECT_EQ(server.reactor->counters().strangers_dropped, 8U);
  EXPECT_TRUE(server.accepted.empty());
  EXPECT_EQ(open_descriptors(), before);
}

TEST(ShmSetup, ExtraDescriptorsAreClosed) {
  Node server;
  const Descriptor socket = connect_to(server);
  const Descriptor file = make_segment_file(min_ring_bytes).value();
  const std::ptrdiff_t before = open_descriptors();
  constexpr std::size_t count = 6;
  std::array<int, CMSG_LEN(count * sizeof(int)) / sizeof(int)> control{};
  control.fill(file.get());
  cmsghdr header{};
  header.cmsg_len = sizeof control;
  header.cmsg_level = SOL_SOCKET;
  header.cmsg_type = SCM_RIGHTS;
  std::memcpy(control.data(), &header, sizeof header);
  Offer offer;
  iovec piece{&offer, sizeof offer};
  const msghdr message{nullptr, 0, &piece, 1, &control, sizeof control, 0};
  ASSERT_GT(sendmsg(socket.get(), &message, 0), 0);
  server.accept().lane->close();
  EXPECT_EQ(open_descriptors(), before);
}

TEST(ShmSetup, SilentConnectionsAreBoundedInTime) {
  const Node server(Settings{{"handshake_timeout", "10ms"}});
  EXPECT_EQ(refusal_on(server, connect_to(server)), Notice::bad_offer);
  EXPECT_EQ(server.reactor->counters().strangers_dropped, 1U);
}

TEST(ShmSetup, SilentConnectionsAreBoundedInNumberAndKeepNobodyOut) {
  Node server(Settings{{"pending_connections", "2"}, {"handshake_timeout", "1h"}});
  const std::array silent{connect_to(server), connect_to(server), connect_to(server)};
  EXPECT_EQ(refusal_on(server, silent[0]), Notice::bad_offer);
  const RawDialer prompt(server);
  server.accept();
  ASSERT_TRUE(send_offer(silent[1], make_segment_file(min_ring_bytes).value()));
  server.accept();
  EXPECT_EQ(server.reactor->counters().strangers_dropped, 1U);
}

TEST(ShmSetup, ADialerLearnsThatItsPeerIsOutOfDescriptors) {
  // With none to spare the connection is refused, and with one the memory file is.
  for (const int spare : {0, 1}) {
    Node client;
    const Node server;
    const End& end = client.dial(server.locator);
    std::vector<Descriptor> filler;
    {
      const LoweredLimit limit(RLIMIT_NOFILE, 100);
      while (filler.emplace_back(Descriptor::open([] { return eventfd(0, 0); }))) {
      }
      filler.resize(filler.size() - 1 - spare);
      server.reactor->poll();
    }
    EXPECT_EQ(server.reactor->counters().accepts_refused, 1U);
    EXPECT_TRUE(is_error(client.failure_of(end), Status::limit_reached, "RLIMIT_NOFILE"));
  }
}

TEST(ShmSetup, AFileSizeLimitIsAnErrorAndNoSignal) {
  Node node;
  {
    const LoweredLimit limit(RLIMIT_FSIZE, 4 * kib);
    node.dial(node.locator);
  }
  EXPECT_TRUE(is_error(node.failure_of(node.dialed[0]), Status::limit_reached, "RLIMIT_FSIZE"));
}

TEST(ShmSetup, BothSidesTurnAnotherUserAway) {
  KEEL_SKIP_WITHOUT(geteuid() == 0, "root");
  const Node server;
  Child child([&] {
    EXPECT_EQ(seteuid(1234), 0);
    Node client;
    EXPECT_TRUE(is_error(client.failure_of(client.dial(server.locator)), Status::unreachable,
                         "runs as user 0"));
    const Descriptor socket = connect_to(server);
    pollfd readable{socket.get(), POLLIN, 0};
    return poll(&readable, 1, -1) == 1 && receive_notices(socket).refusal == Notice::other_user;
  });
  EXPECT_TRUE(server.run_until([&] { return server.reactor->counters().strangers_dropped == 2; }));
  EXPECT_TRUE(child.succeeds());
}

// ThreadSanitizer gives a forked child a second thread, which rules a new user namespace out.
#ifndef KEEL_THREAD_SANITIZER
TEST(ShmSetup, AUserThatANamespaceHidesIsNotTrusted) {
  KEEL_SKIP_WITHOUT(Child([] { return unshare(CLONE_NEWUSER) == 0; }).succeeds(),
                    "user namespaces");
  const Node server;
  Child child([&] {
    EXPECT_EQ(unshare(CLONE_NEWUSER), 0);
    Node client;
    return !!is_error(client.failure_of(client.dial(server.locator)), Status::unreachable, "hides");
  });
  EXPECT_TRUE(child.succeeds());
}
#endif

TEST(ShmSetup, APeerInAnotherPidNamespaceSharesMemoryButIsNotRead) {
  KEEL_SKIP_WITHOUT(Child([] { return unshare(CLONE_NEWPID) == 0; }).succeeds(), "PID namespaces");
  Node server;
  Child child([&] {
    EXPECT_EQ(unshare(CLONE_NEWPID), 0);
    Child inside([&] {
      Node client;
      const End& end = client.dial(server.locator);
      return !end.lane->can_read() && end.send(pattern(8, 1));
    });
    return inside.succeeds();
  });
  ASSERT_TRUE(child.succeeds());
  const End& end = server.accept();
  EXPECT_TRUE(is_error(server.failure_of(end), Status::peer_failed));
  EXPECT_EQ(end.frames, std::deque{pattern(8, 1)});
}

}  // namespace
}  // namespace keel::detail::shm
