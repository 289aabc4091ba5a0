// A server in coroutines: it answers each request with the same text in capitals. A call's tag is
// its number, and the reply carries it back. Run it as `rpc_server 127.0.0.1:7000`.
#include <keel/asio.hpp>

#include <unistd.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <cctype>
#include <iostream>
#include <string>

namespace asio = boost::asio;
using asio::use_awaitable;

asio::awaitable<void> serve_client(keel::AsyncWorker& worker, keel::Endpoint client) {
  const keel::Match any_call{.mask = 0, .source = client};
  std::string text;
  try {
    for (;;) {
      text.resize(4096);
      const keel::Completion call =
          co_await worker.async_receive(any_call, text, {}, use_awaitable);
      text.resize(call.message.length);
      for (char& letter : text) {
        letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
      }
      text += " from process " + std::to_string(getpid());
      co_await worker.async_send(client, call.message.tag, text, {}, use_awaitable);
    }
  } catch (const boost::system::system_error& error) {
    std::cout << "a client has gone: " << error.code().message() << std::endl;
  }
  worker.async_close(client, {.force = true}, asio::detached);
}

asio::awaitable<void> accept_clients(keel::AsyncWorker& worker, keel::Listener listener) {
  for (;;) {
    const keel::Accepted client = co_await worker.async_accept(listener, use_awaitable);
    asio::co_spawn(worker.get_executor(), serve_client(worker, client.endpoint), asio::detached);
  }
}

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: rpc_server HOST:PORT\n";
    return 2;
  }
  asio::io_context io;
  keel::AsyncWorker worker(io.get_executor(), keel::Context::create().value());
  const keel::Result<keel::Listener> listener = worker.listen(argv[1]);
  if (!listener) {
    std::cerr << listener.error().message << '\n';
    return 1;
  }
  std::cout << "listening on port " << worker->port(listener.value()).value() << std::endl;
  asio::co_spawn(io, accept_clients(worker, listener.value()), asio::detached);
  io.run();
}
