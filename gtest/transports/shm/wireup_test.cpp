// Which peers may complete wireup, and which error each side gets when it fails.
#include <fcntl.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <filesystem>
#include <iterator>

#include "support/checks.hpp"
#include "support/user.hpp"
#include "transports/shm/barrier.hpp"
#include "transports/shm/peer.hpp"
#include "transports/shm/rig.hpp"

namespace keel::detail::shm {
namespace {

// Lowers a soft limit while it lives.
class LoweredLimit : NonMovable {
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

TEST(ShmWireup, ALocatorOfTheWrongSizeIsAnError) {
  const Node node;
  for (const std::size_t size_bytes : {0, 15, 17, 200}) {
    EXPECT_TRUE(is_error(node.transport->routes(Bytes(size_bytes)).error(),
                         Status::invalid_argument, "damaged"));
  }
}

TEST(ShmWireup, AWorkerThatHasGoneIsUnreachable) {
  Node client;
  const Bytes locator = Node().locator;
  const End& end = client.dial(locator);
  EXPECT_FALSE(end.send(pattern(8, 1)));
  EXPECT_TRUE(is_error(client.failure_of(end), Status::unreachable, "nothing listens"));
}

TEST(ShmWireup, AFullBacklogDelaysAConnectorForAsLongAsThePeerLives) {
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

  const auto accept_one = [&] {
    return Descriptor::open([&] { return accept(listener.get(), {}, {}); });
  };
  const Descriptor first = accept_one();
  Descriptor next;
  EXPECT_TRUE(client.run_until([&] { return next || (next = accept_one()); }));
  ASSERT_TRUE(send_notice(next, Notice::doorbell));
  EXPECT_TRUE(client.run_until([&] { return second.writable_calls != 0; }));
  const End& third = client.dial(locator);
  listener.reset();
  EXPECT_TRUE(is_error(client.failure_of(third), Status::unreachable));
}

TEST(ShmWireup, BadOffersAreRefusedAndLeaveNothingOpen) {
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

TEST(ShmWireup, ExtraDescriptorsAreClosed) {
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

TEST(ShmWireup, SilentConnectionsAreBoundedInTime) {
  const Node server(Settings{{"handshake_timeout", "10ms"}});
  EXPECT_EQ(refusal_on(server, connect_to(server)), Notice::try_again);
  EXPECT_EQ(server.reactor->counters().strangers_dropped, 1U);
}

TEST(ShmWireup, SilentConnectionsAreBoundedInNumberAndKeepNobodyOut) {
  Node server(Settings{{"pending_connections", "2"}, {"handshake_timeout", "1h"}});
  const std::array silent{connect_to(server), connect_to(server), connect_to(server)};
  EXPECT_EQ(refusal_on(server, silent[0]), Notice::try_again);
  const RawConnector prompt(server);
  server.accept();
  ASSERT_TRUE(send_offer(silent[1], make_segment_file(min_ring_bytes).value()));
  server.accept();
  EXPECT_EQ(server.reactor->counters().strangers_dropped, 1U);
}

TEST(ShmWireup, AConnectorLearnsThatItsPeerIsOutOfDescriptors) {
  // Either the connection is refused, or later the memory file is.
  for (const bool has_requested_file : {false, true}) {
    Node client;
    const Node server;
    const End& end = has_requested_file ? client.connect(server) : client.dial(server.locator);
    std::vector<Descriptor> filler;
    {
      const LoweredLimit limit(RLIMIT_NOFILE, 100);
      while (filler.emplace_back(Descriptor::open([] { return eventfd(0, 0); }))) {
      }
      filler.resize(filler.size() - 1);
      server.reactor->poll();
    }
    EXPECT_EQ(server.reactor->counters().accepts_refused, 1U);
    EXPECT_TRUE(is_error(client.failure_of(end), Status::limit_reached, "RLIMIT_NOFILE"));
  }
}

// Runs `body` in a process with a low limit, which the kernel enforces for all users but root.
void expect_as_ordinary_user(rlim_t descriptors, const std::function<void()>& body) {
  Child child([&] {
    if (!test::become_ordinary_user()) return false;
    const LoweredLimit limit(RLIMIT_NOFILE, descriptors);
    body();
    return true;
  });
  EXPECT_TRUE(child.succeeds());
}

// Keeps as many descriptors in flight as the kernel allows this user.
struct InFlight {
  InFlight() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    sender = Descriptor::open([&] { return ends[0]; });
    receiver = Descriptor::open([&] { return ends[1]; });
    const Descriptor file = Descriptor::open([] { return eventfd(0, 0); });
    while (send_offer(sender, file)) ++count;
    EXPECT_EQ(errno, ETOOMANYREFS);
  }

  Descriptor sender;
  Descriptor receiver;
  std::size_t count = 0;
};

TEST(ShmWireup, AWorkerThatIsNotDrivenHasNoDescriptorsInFlightToIt) {
  expect_as_ordinary_user(128, [] {
    const std::size_t room = InFlight().count;
    Node busy;
    Node client;
    for (int count = 0; count < 20; ++count) client.dial(busy.locator);
    client.settle();
    EXPECT_GT(InFlight().count + 10, room);  // the user's other programs may pass a few
    for (const End& end : client.dialed) {
      while (end.writable_calls == 0 && !end.failure) busy.reactor->poll(), client.reactor->poll();
      EXPECT_FALSE(end.failure);
    }
  });
}

TEST(ShmWireup, MemoryIsSharedThoughNoDescriptorCanBePassed) {
  expect_as_ordinary_user(128, [] {
    const InFlight shortage;
    Node client;
    Node server;
    const std::ptrdiff_t before = open_descriptors();
    ASSERT_TRUE(client.connect(server).send(pattern(8, 1)));
    const End& end = server.accept();
    EXPECT_TRUE(server.run_until([&] { return end.frames == std::deque{pattern(8, 1)}; }));
    EXPECT_EQ(open_descriptors(), before + 2);
  });
}

TEST(ShmWireup, AConnectorWhoseFileCannotBeOpenedWaitsUntilItCanBePassed) {
  expect_as_ordinary_user(128, [] {
    Node server;
    const InFlight shortage;
    Child child([&] {
      prctl(PR_SET_DUMPABLE, 0);
      Node client;
      return client.connect(server.locator).send(pattern(8, 1));
    });
    // No event shows that the connector has met the shortage, so it is given ample time.
    const TimePoint until = Reactor::now() + std::chrono::milliseconds(200);
    while (Reactor::now() < until) {
      if (server.reactor->poll() == 0 && server.reactor->arm()) server.reactor->sleep(until);
    }
    EXPECT_TRUE(server.accepted.empty());
    while (receive_offer(shortage.receiver).file) continue;
    const End& end = server.accept();
    EXPECT_TRUE(server.run_until([&] { return !end.frames.empty(); }));
    EXPECT_TRUE(child.succeeds());
  });
}

TEST(ShmWireup, AFileIsOpenedByNameOnlyIfItIsTheOneThatWasMeant) {
  const Descriptor file = make_segment_file(min_ring_bytes).value();
  const Descriptor other = make_segment_file(min_ring_bytes).value();
  const Descriptor socket = make_socket().value();
  FileName name = name_of(file);
  EXPECT_TRUE(open_peer_file(getpid(), name, O_RDWR));
  name.descriptor = name_of(other).descriptor;
  EXPECT_FALSE(open_peer_file(getpid(), name, O_RDWR));
  const FileName empty{.descriptor = static_cast<std::uint32_t>(socket.get())};
  EXPECT_FALSE(open_peer_file(getpid(), empty, O_RDWR));
}

TEST(ShmWireup, SilentConnectionsToAllWorkersTakeAnEighthOfTheDescriptors) {
  expect_as_ordinary_user(256, [] {
    std::array<Node, 2> servers;
    Node client;
    const std::ptrdiff_t before = open_descriptors();
    std::vector<Descriptor> silent;
    for (std::size_t count = 0; count < 100; ++count) {
      silent.push_back(connect_to(servers[count % 2]));
      servers[count % 2].settle();
    }
    EXPECT_LE(open_descriptors() - before, 100 + 256 / 8);
    EXPECT_TRUE(client.connect(servers[0]).send(pattern(8, 1)));
  });
}

TEST(ShmWireup, AConnectorThatIsDrivenSeldomConnectsWhateverEvictsIt) {
  for (const bool is_at_limit : {false, true}) {
    Node server(Settings{{"pending_connections", "2"}, {"handshake_timeout", "10ms"}});
    Node client;
    const End& end = client.dial(server.locator);
    server.settle();
    const std::array strangers{connect_to(server), is_at_limit ? connect_to(server) : Descriptor()};
    EXPECT_EQ(refusal_on(server, strangers[0]), Notice::try_again);
    client.reactor->poll();
    ASSERT_EQ(end.writable_calls, 1U);
    ASSERT_TRUE(end.send(pattern(8, 1)));
    const End& far = server.accept();
    EXPECT_TRUE(server.run_until([&] { return !far.frames.empty(); }));
  }
}

TEST(ShmWireup, AFileSizeLimitIsAnErrorAndNoSignal) {
  Node node;
  {
    const LoweredLimit limit(RLIMIT_FSIZE, 4 * kib);
    node.connect(node);
  }
  EXPECT_TRUE(is_error(node.failure_of(node.dialed[0]), Status::limit_reached, "RLIMIT_FSIZE"));
}

TEST(ShmWireup, BothSidesTurnAnotherUserAway) {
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
TEST(ShmWireup, AUserThatANamespaceHidesIsNotTrusted) {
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

TEST(ShmWireup, APeerInAnotherPidNamespaceSharesMemoryButIsNotRead) {
  KEEL_SKIP_WITHOUT(Child([] { return unshare(CLONE_NEWPID) == 0; }).succeeds(), "PID namespaces");
  Node server;
  Child child([&] {
    EXPECT_EQ(unshare(CLONE_NEWPID), 0);
    Child inside([&] {
      Node client;
      const End& end = client.connect(server.locator);
      return !end.lane->can_read() && end.send(pattern(8, 1));
    });
    return inside.succeeds();
  });
  const End& end = server.accept();
  ASSERT_TRUE(child.succeeds());
  EXPECT_TRUE(is_error(server.failure_of(end), Status::peer_failed));
  EXPECT_EQ(end.frames, std::deque{pattern(8, 1)});
}

// `nobody` has the ID under which a user namespace shows the users that it hides.
TEST(ShmPeer, NobodyWithNoDescriptorLeftIsToldOfTheLimit) {
  KEEL_SKIP_WITHOUT(geteuid() == 0, "root");
  const auto status_in_grandchild = [] {
    std::array<int, 2> ends{};
    if (setuid(65534) != 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) _exit(255);
    int status = 0;
    if (fork() != 0) _exit(wait(&status) > 0 ? WEXITSTATUS(status) : 255);
    const Descriptor socket = Descriptor::open([&] { return ends[0]; });
    const LoweredLimit limit(RLIMIT_NOFILE, 3);
    _exit(static_cast<int>(identify_peer(socket).status()));
  };
  EXPECT_EXIT(status_in_grandchild(),
              testing::ExitedWithCode(static_cast<int>(Status::limit_reached)), "");
}

}  // namespace
}  // namespace keel::detail::shm
