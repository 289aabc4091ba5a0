// Hosts, users and process trees made of anonymous namespaces, which vanish with their processes.
#pragma once

#include <functional>
#include <string>

#include "failure/process.hpp"

namespace keel::test {

/// Whether `isolated` can work here, and the `ip` command is there.
[[nodiscard]] bool has_namespaces();
/// Whether the `nft` and `tc` commands are there too.
[[nodiscard]] bool has_packet_filter();

/// Runs `body` in a child that has its own network, with loopback alone, and its own mounts. There
/// it is root, by a user namespace if need be.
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

  /// Runs the `ip` commands in `lines` there.
  void ip(const std::string& lines) const;
  /// Runs a shell command there.
  void run(const std::string& command) const;
  /// Joins the two by a veth pair. The ends are up, and have no address.
  void link(const std::string& own_end, const Host& other, const std::string& other_end) const;
  /// A role that runs there, and offers every interface.
  [[nodiscard]] Cast cast(Settings settings, const Script& script) const;
  void enter() const;

 private:
  int descriptor_ = -1;
};

}  // namespace keel::test
