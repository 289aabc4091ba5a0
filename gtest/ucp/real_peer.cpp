// A peer that runs on the real UCX. It answers each command on its standard input with one line.
#include <poll.h>
#include <unistd.h>

#include <iostream>
#include <sstream>

#include "ucp/rig.hpp"

namespace keel::ucp_test {
namespace {

std::string as_text(const Bytes& bytes) {
  std::string text;
  for (const std::uint8_t byte : bytes) text += std::to_string(byte) + " ";
  return text;
}

class RealPeer {
 public:
  void run() {
    for (;;) {
      pollfd input{STDIN_FILENO, POLLIN, 0};
      while (poll(&input, 1, 1) == 0) progress();
      std::string line;
      if (!std::getline(std::cin, line)) return;
      std::cout << answer(std::istringstream(line)) << std::endl;
    }
  }

 private:
  std::string answer(std::istringstream words) {
    std::string command;
    std::uint16_t port = 0;
    words >> command >> port;
    if (command == "address") return as_text(worker_.address());
    if (command == "key") return as_text(memory_.key());
    if (command == "port") return std::to_string(ntohs(address_of(listener_).sin_port));
    if (command == "connect") {
      Endpoint endpoint(worker_, to_listener(loopback(port)), Endpoint::Errors::handled);
      return name_of(endpoint.await_error());
    }
    if (command == "requests") return listener_.has_request() ? "some" : "none";
    return printed([&](FILE* out) { ucp_context_print_info(context_, out); }).find("Keel") ==
                   std::string::npos
               ? "UCX"
               : "Keel";
  }

  Context context_;
  Worker worker_{context_};
  Listener listener_{worker_};
  Memory memory_{context_, 4096};
};

}  // namespace
}  // namespace keel::ucp_test

int main() { keel::ucp_test::RealPeer().run(); }
