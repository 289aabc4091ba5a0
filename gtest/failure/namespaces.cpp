// Makes namespaces with unshare(2), and sets their networks up with ip(8).
#include "failure/namespaces.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

namespace keel::test {
namespace {

bool run_ip(const std::string& lines) {
  FILE* input = popen("PATH=$PATH:/usr/sbin:/sbin ip -batch -", "w");
  if (input == nullptr) return false;
  (void)std::fputs((lines + "\n").c_str(), input);
  return pclose(input) == 0;
}

bool run_shell(const std::string& command) {
  FILE* input = popen(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str(), "w");
  return input != nullptr && pclose(input) == 0;
}

void isolate_this_process() {
  if (geteuid() != 0) become_root_of_new_user_namespace();
  must(unshare(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWIPC) == 0, "unshare");
  must(mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0, "mount");
  must(run_ip("link set lo up"), "ip");
}

int open_own_network() {
  const int descriptor = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
  must(descriptor >= 0, "open");
  return descriptor;
}

}  // namespace

bool has_namespaces() {
  const pid_t child = fork();
  if (child == 0) {
    try {
      isolate_this_process();
      become_root_of_new_user_namespace();
    } catch (const std::exception& /*refusal*/) {
      _exit(EXIT_FAILURE);
    }
    _exit(EXIT_SUCCESS);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

bool has_packet_filter() {
  return has_namespaces() && run_shell("command -v nft >/dev/null && command -v tc >/dev/null");
}

void isolated(const std::function<void()>& body) {
  Child([&] {
    isolate_this_process();
    body();
  }).join();
}

void become_root_of_new_user_namespace() {
  const std::string user = std::to_string(geteuid());
  const std::string group = std::to_string(getegid());
  must(unshare(CLONE_NEWUSER) == 0, "unshare");
  write_file("/proc/self/uid_map", "0 " + user + " 1");
  write_file("/proc/self/setgroups", "deny");
  write_file("/proc/self/gid_map", "0 " + group + " 1");
}

void write_file(const std::string& path, const std::string& text) {
  must((std::ofstream(path) << text << std::flush).good(), "write " + path);
}

Host::Host() {
  const int home = open_own_network();
  must(unshare(CLONE_NEWNET) == 0, "unshare");
  descriptor_ = open_own_network();
  must(setns(home, CLONE_NEWNET) == 0, "setns");
  close(home);
  ip("link set lo up");
}

Host::~Host() { close(descriptor_); }

void Host::enter() const { must(setns(descriptor_, CLONE_NEWNET) == 0, "setns"); }

void Host::ip(const std::string& lines) const {
  Child([&] {
    enter();
    EXPECT_TRUE(run_ip(lines)) << lines;
  }).join();
}

void Host::run(const std::string& command) const {
  Child([&] {
    enter();
    EXPECT_TRUE(run_shell(command)) << command;
  }).join();
}

void Host::link(const std::string& own_end, const Host& other, const std::string& other_end) const {
  const std::string path =
      "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(other.descriptor_);
  ip("link add " + own_end + " up type veth peer name " + other_end + " netns " + path);
  other.ip("link set " + other_end + " up");
}

RoleSpec Host::role(Settings settings, const Script& script) const {
  settings.push_back({"tcp_interfaces", "all"});
  const auto enter_host = [this](const std::function<void()>& body) {
    enter();
    body();
  };
  return {enter_host, settings, script};
}

}  // namespace keel::test
