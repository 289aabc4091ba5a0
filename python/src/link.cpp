// What Python does on an endpoint: messages, streams, closing and queries.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "operation.hpp"

namespace keel::python {
namespace {

// The payload is one object, or a list or tuple of them. A send that is over inside its call gives
// nothing.
template <class Call>
std::optional<Operation> post_send(const Link& link, const char* kind, nb::handle payload,
                                   Call call) {
  // Once the send is posted, nothing may fail before its job holds the memory.
  std::unique_ptr<Job> job = link.job(kind);
  std::vector<ConstBytes> pieces;
  if (nb::isinstance<nb::list>(payload) || nb::isinstance<nb::tuple>(payload)) {
    // A copy, since pinning may run code that changes a list.
    for (const nb::handle piece : nb::tuple(payload))
      pieces.emplace_back(job->pins.emplace_back(piece, Use::read).bytes());
  } else {
    job->pins.emplace_back(payload, Use::read);
  }
  const Request request = call(link.host->worker(),
                               job->pins.size() == 1 ? ConstBuffers(job->pins[0].bytes()) : pieces);
  if (request.status() == Status::ok) {
    link.host->recycle(std::move(job));
    return std::nullopt;
  }
  job->request = request;
  link.host->start(*job);
  return Operation(link.host, std::move(job));
}

Match match_of(const Link& link, std::optional<Tag> tag, std::optional<Tag> mask) {
  return {tag.value_or(0), tag ? mask.value_or(~Tag{0}) : 0, link.target()};
}

// The blocking form's fast path. It gives an envelope if the message comes within moments, and
// otherwise the operation.
nb::object receive_soon(const Link& link, nb::handle owner, nb::handle buffer,
                        std::optional<Tag> tag, std::optional<Tag> mask) {
  Host& host = *link.host;
  std::unique_ptr<Job> job = link.job("receive");
  const MutableBytes bytes = job->pins.emplace_back(buffer, Use::write).bytes();
  nb::object envelope = nb::cast(Received{nb::borrow(owner), link.host});
  const Request request = host.worker().receive(match_of(link, tag, mask), bytes);
  const Completion outcome = host.poll(request);
  if (outcome.status == Status::ok) {
    nb::inst_ptr<Received>(envelope)->message = outcome.message;
    host.recycle(std::move(job));
    return envelope;
  }
  job->request = request;
  job->can_be_reposted = true;
  host.start(*job, outcome);
  return nb::cast(Operation(link.host, std::move(job)));
}

Operation receive(const Link& link, nb::handle buffer, std::optional<Tag> tag,
                  std::optional<Tag> mask, std::optional<std::size_t> most_bytes,
                  bool can_be_reposted) {
  constexpr std::size_t any_size = std::size_t{1} << 62;
  std::unique_ptr<Job> job = link.job("receive");
  job->can_be_reposted = can_be_reposted;
  if (!buffer.is_none()) job->pins.emplace_back(buffer, Use::write);
  return post(link.host, std::move(job), [&](Worker& worker, Job& posted) {
    const Match match = match_of(link, tag, mask);
    if (!posted.pins.empty()) return worker.receive(match, posted.pins[0].bytes());
    return worker.receive(match,
                          {posted.storage, std::min(most_bytes.value_or(any_size), any_size)});
  });
}

Operation receive_stream(const Link& link, nb::handle buffer, StreamNumber stream, bool wait_all) {
  std::unique_ptr<Job> job = link.job("receive_stream");
  job->pins.emplace_back(buffer, Use::write);
  return post(link.host, std::move(job), [&](Worker& worker, Job& posted) {
    return worker.receive_stream(link.target(), posted.pins[0].bytes(),
                                 {.stream = stream, .wait_all = wait_all});
  });
}

nb::tuple describe(const Link& link) {
  const Result<EndpointInfo> info = link.host->worker().info(link.target());
  if (!info && info.status() == Status::limit_reached) throw Exception(info.error());
  const EndpointInfo known = info ? *info : EndpointInfo{.state = EndpointState::closed};
  return nb::make_tuple(to_text(to_string(known.state)), to_text(known.transport),
                        to_text(known.remote), to_text(known.name), to_text(known.error.message));
}

}  // namespace

void bind_links(nb::class_<Link>& link) {
  using Self = const Link&;
  link.def_prop_ro("id", [](Self self) { return static_cast<std::uint64_t>(self.endpoint); })
      .def("send",
           [](Self self, nb::handle payload, Tag tag) {
             return post_send(self, "send", payload, [&](Worker& worker, const ConstBuffers& data) {
               return worker.send(self.target(), tag, data);
             });
           })
      .def("send_active",
           [](Self self, HandlerId id, nb::handle header, nb::handle payload) {
             const Pin head(header, Use::read);
             if (head.bytes().size() > max_active_header_bytes)
               throw nb::value_error("an active message's header holds up to 4096 bytes");
             return post_send(self, "send_active", payload,
                              [&](Worker& worker, const ConstBuffers& data) {
                                return worker.send_active(self.target(), id, head.bytes(), data);
                              });
           })
      .def("send_stream",
           [](Self self, nb::handle payload, StreamNumber stream) {
             return post_send(self, "send_stream", payload,
                              [&](Worker& worker, const ConstBuffers& data) {
                                return worker.send_stream(self.target(), data, {.stream = stream});
                              });
           })
      .def("receive", receive, nb::arg("buffer").none(), nb::arg("tag").none(),
           nb::arg("mask").none(), nb::arg("max_bytes").none(), nb::arg("can_be_reposted"))
      .def("receive_soon", receive_soon, nb::arg(), nb::arg().none(), nb::arg().none(),
           nb::arg().none())
      .def("receive_stream", receive_stream)
      .def("connected",
           [](Self self) {
             return post(self.host, self.job("connect"), [&](Worker& worker, Job& /*job*/) {
               return worker.connected(self.target());
             });
           })
      .def("close",
           [](Self self, bool force) {
             return post(self.host, self.job("close"), [&](Worker& worker, Job& /*job*/) {
               const Request request = worker.close(self.target(), {.force = force});
               const bool was_closed = request.status() == Status::closed ||
                                       request.status() == Status::invalid_argument;
               return was_closed ? Request(Status::ok) : request;
             });
           })
      .def("info", describe)
      .def("set_name", [](Self self, std::string_view name) {
        check(self.host->worker().set_name(self.target(), name), "naming the endpoint");
      });
}

}  // namespace keel::python
