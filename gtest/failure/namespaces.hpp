// Emulates hosts and users with anonymous namespaces, which disappear when their processes end.
#pragma once

#include <functional>
#include <string>

#include "failure/process.hpp"

namespace keel::test {

/// Whether `isolated` can work here, and the `ip` command is there.
[[nodiscard]] bool has_namespaces();
/// Whether the `nft` and `tc` commands are there too.
[[nodiscard]] bool has_packet_filter();

/// Runs `body` as root in a child that has its own mounts, and its own network with only loopback.
/// An ordinary user becomes root through a user namespace.
void isolated(const std::function<void()>& body);

/// Moves this process to a new user namespace, in which it is root.
void become_root_of_new_user_namespace();
void write_file(const std::string& path, const std::string& text);

/// A network namespace with loopback up. Make it inside `isolated`.
class Host {
 public:
  Host();
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host();

  /// Runs the `ip` commands in `lines` on this host.
  void ip(const std::string& lines) const;
  /// Runs a shell command on this host.
  void run(const std::string& command) const;
  /// Joins this host to `other` by a veth pair. Both ends are up, and have no address.
  void link(const std::string& own_end, const Host& other, const std::string& other_end) const;
  /// A role that runs on this host, and listens on all of its interfaces.
  [[nodiscard]] RoleSpec role(Settings settings, const Script& script) const;
  void enter() const;

 private:
  int descriptor_ = -1;
};

}  // namespace keel::test
