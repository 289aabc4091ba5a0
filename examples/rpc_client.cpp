// A client in coroutines: it calls rpc_server five times a second, and when that dies, it connects
// to its successor and repeats the call. Run it as `rpc_client 127.0.0.1:7000`.
#include <keel/asio.hpp>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <iostream>
#include <string>

namespace asio = boost::asio;
using asio::use_awaitable;
using namespace std::chrono_literals;

asio::awaitable<std::string> call(keel::AsyncWorker& worker, keel::Endpoint server,
                                  keel::Tag number, std::string request) {
  const keel::Deadline deadline{.at = worker->now() + 5s, .hard = true};
  co_await worker.async_send(server, number, request, {.deadline = deadline}, use_awaitable);
  std::string reply(8192, '\0');
  const keel::Match answer{.tag = number, .source = server};
  const keel::Completion got =
      co_await worker.async_receive(answer, reply, deadline, use_awaitable);
  reply.resize(got.message.length);
  co_return reply;
}

asio::awaitable<void> keep_calling(keel::AsyncWorker& worker, std::string where) {
  keel::Endpoint server = keel::Endpoint::none;
  for (keel::Tag number = 1;;) {
    try {
      if (server == keel::Endpoint::none) {
        const keel::ConnectOptions options{.deadline = {worker->now() + 5s}};
        server = (co_await worker.async_connect(where, options, use_awaitable)).endpoint;
      }
      const std::string reply = co_await call(worker, server, number, "hello");
      std::cout << "call " << number++ << ": " << reply << std::endl;
    } catch (const boost::system::system_error& error) {
      if (error.code() == keel::Status::invalid_argument) co_return;
      // The old server may have run the call, so only one that is safe to repeat can be retried.
      std::cout << "trying again after: " << error.code().message() << std::endl;
      worker.async_close(std::exchange(server, {}), {.force = true}, asio::detached);
    }
    co_await worker.async_sleep(200ms, use_awaitable);
  }
}

int main(int argc, char** argv) {
  if (argc == 2) {
    asio::io_context io;
    keel::AsyncWorker worker(io.get_executor(), keel::Context::create().value());
    asio::co_spawn(io, keep_calling(worker, argv[1]), asio::detached);
    io.run();
  }
  std::cerr << "usage: rpc_client HOST:PORT\n";
  return 2;
}
