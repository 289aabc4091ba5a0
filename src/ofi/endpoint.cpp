// An endpoint's life, from opening through binding to the ends of its connections.
#include "ofi/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

#include <algorithm>

#include "ofi/calls.hpp"
#include "ofi/info.hpp"

namespace keel::ofi {
namespace {

bool is_minimum_option(int level, int name) {
  return level == FI_OPT_ENDPOINT && name == FI_OPT_MIN_MULTI_RECV;
}

int get_option(Endpoint& endpoint, int level, int name, void* value, std::size_t* size_bytes) {
  if (!is_minimum_option(level, name)) return -FI_ENOPROTOOPT;
  if (value == nullptr || size_bytes == nullptr) return -FI_EINVAL;
  if (std::exchange(*size_bytes, sizeof(std::size_t)) < sizeof(std::size_t)) return -FI_ETOOSMALL;
  *static_cast<std::size_t*>(value) = endpoint.multi_receives.minimum_bytes;
  return 0;
}

int set_option(Endpoint& endpoint, int level, int name, const void* value, std::size_t size_bytes) {
  if (!is_minimum_option(level, name)) return -FI_ENOPROTOOPT;
  if (value == nullptr || size_bytes != sizeof(std::size_t)) return -FI_EINVAL;
  endpoint.multi_receives.minimum_bytes = *static_cast<const std::size_t*>(value);
  return 0;
}

fi_ops endpoint_basics = basic_table<Endpoint>(locked<&Endpoint::bind>, locked<&Endpoint::control>);
fi_ops_ep endpoint_calls = {.size = sizeof(fi_ops_ep),
                            .cancel = locked<&Endpoint::cancel>,
                            .getopt = locked<&get_option>,
                            .setopt = locked<&set_option>,
                            .tx_ctx = unsupported,
                            .rx_ctx = unsupported,
                            .rx_size_left = unsupported,
                            .tx_size_left = unsupported};
fi_ops_cm connection_calls = {sizeof(fi_ops_cm), unsupported, unlocked<&Endpoint::get_name>,
                              unsupported,       unsupported, unsupported,
                              unsupported,       unsupported, unsupported,
                              unsupported};
fi_ops_collective collective_calls = {sizeof(fi_ops_collective),
                                      unsupported,
                                      unsupported,
                                      unsupported,
                                      unsupported,
                                      unsupported,
                                      unsupported,
                                      unsupported,
                                      unsupported,
                                      unsupported,
                                      unsupported};

}  // namespace

int Endpoint::open(Domain& parent, fi_info* info, fid_ep** result, void* context) {
  if (info == nullptr || !satisfies(*info)) return -FI_EINVAL;
  Result<Worker> made = parent.settings.create_worker();
  if (!made) return refuse(made.error());
  const Result<Address> address = made->short_address();
  if (!address) return refuse(address.error());
  auto endpoint = std::make_unique<Endpoint>(parent, *info, std::move(made).value(), context);
  endpoint->name_ = read_name(address->data());
  endpoint->set_handlers();
  *result = endpoint.release();
  return 0;
}

Endpoint::Endpoint(Domain& parent, const fi_info& info, Worker own_worker, void* context)
    : Object(FI_CLASS_EP, context, endpoint_basics),
      domain(use(parent)),
      worker(std::move(own_worker)),
      transmit_flags(info.tx_attr == nullptr ? 0 : info.tx_attr->op_flags),
      receive_flags(info.rx_attr == nullptr ? 0 : info.rx_attr->op_flags),
      has_directed_receives((info.caps & FI_DIRECTED_RECV) != 0) {
  ops = &endpoint_calls;
  cm = &connection_calls;
  msg = &message_calls;
  rma = &rma_calls;
  tagged = &tagged_calls;
  atomic = &atomic_calls;
  collective = &collective_calls;
  if (info.src_addr != nullptr && is_destination(read_name(info.src_addr))) {
    listen_at_ = host_port_of(read_name(info.src_addr));
  }
}

void Endpoint::set_handlers() {
  worker.on_active(question_handler,
                   [this](const ActiveMessage& question) { serve(*this, question); });
  worker.on_active(answer_handler,
                   [this](const ActiveMessage& answer) { initiator.on_answer(answer); });
  worker.on_active(ask_name_handler, [this](const ActiveMessage& inquiry) {
    const Connection asker = inquiry.message.source;
    if (!backlog.admits(asker)) return;
    backlog.add(asker, worker.send_active(asker, tell_name_handler, name_, {}));
  });
  worker.on_active(tell_name_handler, [this](const ActiveMessage& name) { links.on_name(name); });
  worker.on_disconnect([this](const EndpointInfo& ended) {
    if (ended.error.status != Status::closed) warn(ended.error.message);
    on_disconnect(ended);
  });
}

void Endpoint::on_disconnect(const EndpointInfo& ended) {
  initiator.on_disconnect(ended);
  links.on_disconnect(ended);
  multi_receives.on_disconnect(ended);
}

// The next entry gets the peer's number, so whatever names that must name the connection instead.
void Endpoint::remove(fi_addr_t address) {
  const Peer peer = links.peer_of(address);
  const Connection connection = links.remove(address);
  if (peer == Peer::none) return;
  const auto rename = [&](Target& target) {
    if (target.peer() == peer) target = connection;
  };
  for (OperationPool* pool : {&transmissions, &receptions}) {
    pool->for_each([&](Operation& operation) { rename(operation.target); });
  }
  multi_receives.for_each_source(rename);
}

// A forced close would drop messages that have been confirmed to their sender; a deadline in the
// past keeps them. The worker does not report an end that this side has asked for.
void Endpoint::give_up(Connection connection) {
  abandon(worker, worker.close(connection, {.deadline = {TimePoint::min()}}));
  on_disconnect({.endpoint = connection, .error = {Status::aborted}});
}

int Endpoint::bind(struct fid* other, std::uint64_t flags) {
  if (other == nullptr) return -FI_EINVAL;
  if (is_enabled_) return -FI_EOPBADSTATE;
  if (other->fclass == FI_CLASS_CQ) return bind_queue(object_of<CompletionQueue>(other), flags);
  if (other->fclass == FI_CLASS_CNTR) return bind_counter(object_of<Counter>(other), flags);
  if (other->fclass == FI_CLASS_EQ) return 0;  // an endpoint has no events
  if (other->fclass != FI_CLASS_AV || vector_) return -FI_EINVAL;
  auto& vector = object_of<AddressVector>(other);
  if (vector.domain != domain) return -FI_EDOMAIN;
  vector_ = use(vector);
  return 0;
}

int Endpoint::bind_queue(CompletionQueue& queue, std::uint64_t flags) {
  const bool transmits = (flags & FI_TRANSMIT) != 0;
  const bool receives_too = (flags & FI_RECV) != 0;
  if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) != 0) return -FI_EBADFLAGS;
  if (queue.domain != domain) return -FI_EDOMAIN;
  if ((transmits && sends.queue) || (receives_too && receives.queue)) return -FI_EINVAL;
  for (Outlet* outlet : {&sends, &reads, &writes, &receives}) {
    if (!(outlet == &receives ? receives_too : transmits)) continue;
    outlet->queue = use(queue);
    outlet->is_selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
  }
  return 0;
}

int Endpoint::bind_counter(Counter& counter, std::uint64_t flags) {
  const std::pair<std::uint64_t, Outlet*> outlets[] = {{FI_SEND, &sends},
                                                       {FI_RECV, &receives},
                                                       {FI_READ, &reads},
                                                       {FI_WRITE, &writes},
                                                       {FI_REMOTE_READ, &remote_reads},
                                                       {FI_REMOTE_WRITE, &remote_writes}};
  if (counter.domain != domain) return -FI_EDOMAIN;
  std::uint64_t unknown = flags;
  for (const auto& [flag, outlet] : outlets) {
    if ((flags & flag) != 0 && outlet->counter) return -FI_EINVAL;
    unknown &= ~flag;
  }
  if (unknown != 0) return -FI_EBADFLAGS;
  for (const auto& [flag, outlet] : outlets) {
    if ((flags & flag) != 0) outlet->counter = use(counter);
  }
  return 0;
}

int Endpoint::control(int command, void* argument) {
  if (command == FI_ENABLE) return enable();
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  auto* flags = static_cast<std::uint64_t*>(argument);
  const std::uint64_t side = flags == nullptr ? 0 : *flags & (FI_TRANSMIT | FI_RECV);
  if (side != FI_TRANSMIT && side != FI_RECV) return -FI_EINVAL;
  std::uint64_t& defaults = side == FI_TRANSMIT ? transmit_flags : receive_flags;
  if (command == FI_GETOPSFLAG) {
    *flags = defaults;
  } else {
    defaults = *flags & ~side;
  }
  return 0;
}

int Endpoint::enable() {
  if (is_enabled_) return 0;
  if (!vector_) return -FI_ENOAV;
  if (!sends.queue && !receives.queue) return -FI_ENOCQ;
  if (!listen_at_.empty()) {
    const Result<Listener> listener = worker.listen(listen_at_);
    if (!listener) return refuse(listener.error());
  }
  vector_->attach(*this);
  domain->add(*this);
  is_enabled_ = true;
  return 0;
}

int Endpoint::get_name(void* bytes, std::size_t* size_bytes) const {
  if (size_bytes == nullptr) return -FI_EINVAL;
  return write_name(name_, bytes, size_bytes) ? 0 : -FI_ETOOSMALL;
}

int Endpoint::explain_unresolved(fi_addr_t address) {
  if (!is_enabled_) return -FI_EOPBADSTATE;
  const int result = links.seek(address);
  if (result == -FI_EAGAIN) domain->poll();
  return result;
}

// The completion tells whether the cancel has won. There is none for an unknown context.
ssize_t Endpoint::cancel(void* context) {
  if (context == nullptr) return -FI_EINVAL;
  if (multi_receives.cancel(context)) return 0;
  const auto is_meant = [&](const Operation& each) { return each.context == context; };
  const Operation* operation = receptions.find(is_meant);
  if (operation == nullptr) operation = transmissions.find(is_meant);
  if (operation != nullptr) worker.cancel(operation->request);
  return 0;
}

void Endpoint::hold_until(Operation& transmission, Request request) {
  ++transmission.holds;
  if ((transmission.flags & FI_INJECT) != 0) ++unsent_injects_;
  when_complete(worker, request, [this, &transmission](const Completion& completion) {
    if ((transmission.flags & FI_INJECT) != 0) --unsent_injects_;
    // What the receiver has made of a message is not the sender's business.
    const bool has_arrived =
        completion.status == Status::truncated || completion.status == Status::declined;
    release(transmission, has_arrived ? Status::ok : completion.cause);
  });
}

void Endpoint::release(Operation& transmission, Status status) {
  if (transmission.status == Status::ok) transmission.status = status;
  if (--transmission.holds > 0) return;
  const Outlet& outlet = *transmission.outlet;
  const Entry entry{{.op_context = transmission.context, .flags = transmission.kind}};
  transmissions.release(transmission);
  if (transmission.status == Status::ok) return outlet.succeed(entry, transmission.flags);
  outlet.fail(entry, describe(transmission.status, transmission.target));
}

Failure Endpoint::describe(Status status, Target target) {
  Failure failure{error_number(status), status};
  const Result<EndpointInfo> info = target.is_any() ? EndpointInfo() : worker.info(target);
  if (info && info->error.status == status) failure.message = info->error.message;
  return failure;
}

}  // namespace keel::ofi
