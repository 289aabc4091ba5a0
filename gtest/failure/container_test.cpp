// Workers on one host that run in separate namespaces, or with few resources, as in containers.
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <fstream>

#include "failure/kill_storm.hpp"
#include "failure/namespaces.hpp"

namespace keel::test {
namespace {

class Container : public testing::Test {
 protected:
  void SetUp() override { KEEL_SKIP_WITHOUT(has_namespaces(), "namespaces and the ip command"); }
};

using EnterFunction = decltype(RoleSpec::enter);

// Both roles call the same `enter`. With PID namespaces each is process 1, so the PID that its peer
// reports is its own PID too.
void expect_transport(const EnterFunction& enter, std::string_view transport,
                      bool may_read = true) {
  const Script script = [&](Role& me) {
    connect_pair(me);
    EXPECT_EQ(me.info().transport, transport);
    me.exchange_messages();
    EXPECT_TRUE(may_read || me.counter("bytes_read_directly") == 0);
    me.barrier();
    if (me.rank == 1) return me.die();
    EXPECT_EQ(me.disconnect().error.status, Status::peer_failed);
  };
  const Settings settings{{"shm_cross_memory", "always"}};
  run_roles({{enter, settings, script}, {enter, settings, script}});
}

EnterFunction unsharing(int namespaces) {
  return [namespaces](const std::function<void()>& body) {
    must(unshare(namespaces) == 0, "unshare");
    Child(body).join();
  };
}

void mount_empty(const char* directory) {
  must(mount("none", directory, "tmpfs", 0, "size=1m") == 0, std::string("mount ") + directory);
}

TEST_F(Container, PeersInOtherIpcNamespacesShareMemory) {
  isolated([] { expect_transport(unsharing(CLONE_NEWIPC), "shm"); });
}

TEST_F(Container, PeersInOtherPidNamespacesShareMemoryAndTrustNoPid) {
  isolated([] { expect_transport(unsharing(CLONE_NEWPID), "shm", false); });
}

TEST_F(Container, PeersInOtherUserNamespacesShareMemoryIfTheyCanTellTheUser) {
  const EnterFunction mapped = [](const std::function<void()>& body) {
    become_root_of_new_user_namespace();
    body();
  };
  isolated([&] {
    expect_transport(mapped, "shm", false);
    expect_transport(unsharing(CLONE_NEWUSER), "tcp");
  });
}

TEST_F(Container, SharedMemoryWorksWhenDevShmIsTinyFullOrMissing) {
  isolated([] {
    mount_empty("/dev/shm");
    expect_transport(unchanged_process, "shm");
    const std::string filler(2 * mib, 'x');
    ASSERT_FALSE((std::ofstream("/dev/shm/filler") << filler << std::flush).good());
    expect_transport(unchanged_process, "shm");
    mount_empty("/dev");
    ASSERT_NE(access("/dev/shm", F_OK), 0);
    expect_transport(unchanged_process, "shm");
  });
}

TEST_F(Container, KilledProcessesLeaveNothingBehind) {
  isolated([] {
    const std::array directories{"/dev/shm", "/run", "/var/tmp", "/tmp"};
    for (const char* directory : directories) mount_empty(directory);
    must(chdir("/tmp") == 0, "chdir");
    for (const TestSetup& setup : process_setups()) run_kill_storm(setup, 100, 0);
    for (const char* directory : directories) EXPECT_EQ(count_entries(directory), 0U) << directory;
    for (const char* table : {"/proc/sysvipc/shm", "/proc/sysvipc/sem", "/proc/self/net/unix"}) {
      EXPECT_EQ(lines_of(table).size(), 1U) << table << " holds more than its heading";
    }
  });
}

}  // namespace
}  // namespace keel::test
