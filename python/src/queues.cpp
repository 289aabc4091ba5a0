// Listeners and inboxes. Keel's handlers only put clients and active messages in a queue, from
// which Python takes them. A wait ends when there is an entry, and takes none, so that cancelling
// it loses nothing.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>

#include <deque>

#include "operation.hpp"
#include "util/allocation.hpp"

namespace keel::python {
namespace {

// The host's mutex guards it.
template <class Entry>
struct Queue {
  std::deque<Entry> entries;
  bool is_closed = false;
};

template <class Entry>
Operation await_entry(const std::shared_ptr<Host>& host, const Queue<Entry>& queue,
                      const char* kind) {
  auto job = std::make_unique<Job>(kind);
  (void)host->worker();
  const std::lock_guard lock(host->mutex);
  host->await_locked(*job, &queue);
  if (!queue.entries.empty() || queue.is_closed) host->announce_locked(&queue);
  return {host, std::move(job)};
}

template <class Entry>
std::optional<Entry> take_locked(Queue<Entry>& queue, const char* if_closed) {
  if (queue.is_closed) throw Exception({Status::closed, if_closed});
  if (queue.entries.empty()) return std::nullopt;
  std::optional<Entry> entry(std::move(queue.entries.front()));
  queue.entries.pop_front();
  return entry;
}

// Ends the waits, and returns what nobody has taken.
template <class Entry>
std::deque<Entry> close_queue(Host& host, Queue<Entry>& queue) {
  std::deque<Entry> left;
  {
    const std::lock_guard lock(host.mutex);
    queue.is_closed = true;
    left.swap(queue.entries);
    host.announce_locked(&queue);
  }
  host.worker().wake();
  return left;
}

class Acceptor {
 public:
  Acceptor(std::shared_ptr<Host> host, std::string_view host_port, const nb::bytes& key)
      : host_(std::move(host)) {
    const auto welcome = [&owner = *host_, queue = queue_](const Applicant& applicant) {
      const std::lock_guard lock(owner.mutex);
      if (queue->entries.size() >= backlog) return false;
      queue->entries.push_back(
          {applicant.endpoint, {applicant.greeting.begin(), applicant.greeting.end()}});
      owner.announce_locked(queue.get());
      return true;
    };
    Worker& worker = host_->worker();
    listener_ = worker.listen(host_port, welcome, {.key = {key.c_str(), key.size()}}).value();
    port = worker.port(listener_).value();
  }

  [[nodiscard]] Operation ready() const { return await_entry(host_, *queue_, "accept"); }
  [[nodiscard]] nb::object take() const {
    (void)host_->worker();
    std::unique_lock lock(host_->mutex);
    const std::optional<Client> client = take_locked(*queue_, "the listener has been closed");
    lock.unlock();
    if (!client) return nb::none();
    return nb::make_tuple(Link{host_, client->endpoint, host_->hold(client->endpoint)},
                          to_python(client->greeting));
  }
  void close() const {
    if (!host_->is_open()) return;
    Worker& worker = host_->worker();
    worker.close(listener_);
    for (const Client& client : close_queue(*host_, *queue_))
      worker.release(worker.close(client.endpoint, {.force = true}));
  }

  std::uint16_t port = 0;

 private:
  struct Client {
    Endpoint endpoint;
    std::vector<std::byte> greeting;
  };
  static constexpr std::size_t backlog = 4096;

  std::shared_ptr<Host> host_;
  std::shared_ptr<Queue<Client>> queue_ = std::make_shared<Queue<Client>>();
  Listener listener_ = Listener::none;
};

struct Arrival {
  Envelope message;
  std::vector<std::byte> header;
  Claim claim;  // none if there is no payload

  [[nodiscard]] std::size_t cost() const noexcept {
    constexpr std::size_t overhead_bytes = 1024;
    constexpr std::size_t largest_eager_bytes = std::size_t{64} << 10;
    return overhead_bytes + header.size() + std::min(message.length, largest_eager_bytes);
  }
};

// An active message that Python has taken. Its payload is declined if nobody reads it.
class Delivery {
 public:
  Delivery(std::shared_ptr<Host> host, Arrival taken) noexcept
      : arrival(std::move(taken)), host_(std::move(host)) {}
  Delivery(Delivery&&) noexcept = default;
  Delivery& operator=(Delivery&&) = delete;
  ~Delivery() {
    if (Worker* worker = host_ ? host_->try_worker() : nullptr) worker->discard(arrival.claim);
  }

  [[nodiscard]] Link source() const {
    return {host_, arrival.message.source, host_->holder_of(arrival.message.source)};
  }
  Operation read(nb::handle buffer) {
    auto job = std::make_unique<Job>("read", arrival.message.source);
    if (!buffer.is_none()) job->pins.emplace_back(buffer, Use::write);
    if (!job->pins.empty() && job->pins[0].bytes().size() < arrival.message.length)
      throw nb::value_error("the buffer is shorter than the payload");
    if (arrival.claim == Claim::none && arrival.message.length != 0)
      throw nb::value_error("the payload has been read already");
    return post(host_, std::move(job), [&](Worker& worker, Job& posted) {
      const Claim claim = std::exchange(arrival.claim, Claim::none);
      if (claim == Claim::none) return Request(Status::ok);
      if (!posted.pins.empty()) return worker.receive(claim, posted.pins[0].bytes());
      return worker.receive(claim, {posted.storage, arrival.message.length});
    });
  }

  Arrival arrival;

 private:
  std::shared_ptr<Host> host_;
};

// A sender whose messages pile up here is paused.
class Inbox {
 public:
  Inbox(std::shared_ptr<Host> host, HandlerId id) : host_(std::move(host)), id_(id) {
    Worker& worker = host_->worker();
    const auto add = [&owner = *host_, &worker, state = state_](const ActiveMessage& active) {
      const Endpoint source = active.message.source;
      const Result<Claim> claim = active.message.length == 0 ? Claim::none : worker.keep(active);
      bool must_pause = false;
      const bool is_queued =
          claim && try_allocating([&] {
            const std::lock_guard lock(owner.mutex);
            Backlog& backlog = state->backlogs[source];
            state->entries.push_back(
                {active.message, {active.header.begin(), active.header.end()}, *claim});
            backlog.bytes += state->entries.back().cost();
            backlog.is_paused |= must_pause = backlog.bytes >= most_bytes;
            owner.announce_locked(static_cast<Queue<Arrival>*>(state.get()));
          });
      if (must_pause) worker.pause_active(source);
      // Its sender must learn that a message was lost.
      if (!is_queued) worker.release(worker.close(source, {.force = true}));
    };
    check(worker.on_active(id, add), "opening the inbox");
  }

  [[nodiscard]] Operation ready() const { return await_entry<Arrival>(host_, *state_, "receive"); }
  [[nodiscard]] std::optional<Delivery> take() const {
    Worker& worker = host_->worker();
    std::unique_lock lock(host_->mutex);
    std::optional<Arrival> arrival = take_locked<Arrival>(*state_, "the inbox has been closed");
    if (!arrival) return std::nullopt;
    const Endpoint source = arrival->message.source;
    Backlog& backlog = state_->backlogs.at(source);
    backlog.bytes -= arrival->cost();
    const bool must_resume =
        backlog.bytes <= most_bytes / 2 && std::exchange(backlog.is_paused, false);
    if (backlog.bytes == 0) state_->backlogs.erase(source);
    lock.unlock();
    if (must_resume) worker.resume_active(source);
    return Delivery(host_, std::move(*arrival));
  }
  void close() const {
    if (!host_->is_open() || state_->is_closed) return;
    Worker& worker = host_->worker();
    worker.on_active(id_, {});
    for (const Arrival& arrival : close_queue<Arrival>(*host_, *state_))
      worker.discard(arrival.claim);
    for (const auto& [source, backlog] : state_->backlogs) worker.resume_active(source);
  }

 private:
  struct Backlog {
    std::size_t bytes = 0;
    bool is_paused = false;
  };
  struct State : Queue<Arrival> {
    std::unordered_map<Endpoint, Backlog> backlogs;
  };
  static constexpr std::size_t most_bytes = std::size_t{4} << 20;

  std::shared_ptr<Host> host_;
  HandlerId id_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace

void bind_queues(nb::module_& module, nb::class_<Host>& host) {
  nb::class_<Acceptor>(module, "Acceptor")
      .def_ro("port", &Acceptor::port)
      .def("ready", &Acceptor::ready)
      .def("take", &Acceptor::take)
      .def("close", &Acceptor::close);
  nb::class_<Delivery>(module, "Delivery")
      .def_prop_ro("source", &Delivery::source)
      .def_prop_ro("header", [](const Delivery& self) { return to_python(self.arrival.header); })
      .def_prop_ro("size", [](const Delivery& self) { return self.arrival.message.length; })
      .def("read", &Delivery::read, nb::arg("buffer").none());
  nb::class_<Inbox>(module, "Inbox")
      .def("ready", &Inbox::ready)
      .def("take", &Inbox::take)
      .def("close", &Inbox::close);
  host.def("listen", [](std::shared_ptr<Host> self, std::string_view host_port,
                        const nb::bytes& key) { return Acceptor(std::move(self), host_port, key); })
      .def("inbox",
           [](std::shared_ptr<Host> self, HandlerId id) { return Inbox(std::move(self), id); });
}

}  // namespace keel::python
