// Two processes: the child sends a tagged message, and the parent prints it.
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <keel/keel.hpp>
#include <string>

int main() {
  const keel::Context context = keel::Context::create().value();
  keel::Worker server = context.create_worker().value();
  const keel::Listener listener = server.listen("127.0.0.1:0").value();
  const std::string where = "127.0.0.1:" + std::to_string(server.port(listener).value());

  if (fork() == 0) {
    keel::Worker client = context.create_worker().value();
    const keel::Endpoint peer = client.connect(where).value();
    const std::string text = "Hello from another process";
    const keel::Completion sent = client.wait(client.send(peer, /*tag=*/7, text));
    const keel::Completion closed = client.wait(client.close(peer));
    _exit(sent.status == keel::Status::ok && closed.status == keel::Status::ok ? 0 : 1);
  }

  std::string buffer(64, '\0');
  const keel::Deadline deadline{server.now() + std::chrono::seconds(10)};
  const keel::Completion got = server.wait(server.receive({.tag = 7}, buffer, deadline));
  std::cout << keel::to_string(got.status) << ": " << buffer.substr(0, got.message.length) << '\n';
  (void)server.wait(server.close(got.message.source));
  wait(nullptr);
  return got.status == keel::Status::ok ? 0 : 1;
}
