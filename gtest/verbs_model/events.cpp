// Asynchronous events, and the descriptors that tell of events.
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "verbs_model/model.hpp"

namespace verbs_model {
namespace {

struct Subject {
  void* object = nullptr;  // null for an event of a port or a device
  Kind kind = nullptr;
};

Subject subject_of(const ibv_async_event& event) {
  switch (scope_of(event.event_type)) {
    case Scope::queue_pair:
      return {event.element.qp, &LiveObjects::queue_pairs};
    case Scope::completion_queue:
      return {event.element.cq, &LiveObjects::completion_queues};
    case Scope::shared_queue:
      return {event.element.srq, &LiveObjects::shared_queues};
    default:
      return {};
  }
}

int& unacknowledged_of(const Subject& subject) {
  if (subject.kind == &LiveObjects::queue_pairs) {
    return static_cast<QueuePair*>(subject.object)->unacknowledged;
  }
  if (subject.kind == &LiveObjects::completion_queues) {
    return static_cast<CompletionQueue*>(subject.object)->unacknowledged;
  }
  return static_cast<SharedQueue*>(subject.object)->unacknowledged;
}

bool take_event(Context& context, ibv_async_event& event) {
  const Lock lock;
  if (context.events.empty()) return false;
  event = context.events.front();
  context.events.erase(context.events.begin());
  if (context.events.empty()) clear_descriptor(context.context.async_fd);
  if (const Subject subject = subject_of(event); subject.object) ++unacknowledged_of(subject);
  return true;
}

void fail_fatally(QueuePair& pair) {
  if (pair.attributes.qp_state == IBV_QPS_ERR || pair.attributes.qp_state == IBV_QPS_RESET) return;
  raise_event(pair, IBV_EVENT_QP_FATAL);
  enter_error(pair);
}

}  // namespace

Scope scope_of(ibv_event_type type) {
  switch (type) {
    case IBV_EVENT_CQ_ERR:
      return Scope::completion_queue;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return Scope::shared_queue;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return Scope::queue_pair;
    case IBV_EVENT_DEVICE_FATAL:
      return Scope::device;
    default:
      return Scope::port;
  }
}

void signal_descriptor(int descriptor) {
  if (!model().forked) eventfd_write(descriptor, 1);
}

void clear_descriptor(int descriptor) {
  eventfd_t count = 0;
  if (!model().forked) eventfd_read(descriptor, &count);
}

bool await_descriptor(int descriptor) {
  if ((fcntl(descriptor, F_GETFL) & O_NONBLOCK) != 0) {
    errno = EAGAIN;
    return false;
  }
  pollfd readable{descriptor, POLLIN, 0};
  return poll(&readable, 1, -1) > 0;
}

void raise_event(ibv_context* context, const ibv_async_event& event) {
  context_of(context).events.push_back(event);
  signal_descriptor(context->async_fd);
}

void raise_event(QueuePair& pair, ibv_event_type type) {
  raise_event(pair.context, {{.qp = &pair}, type});
}

void raise_event(Adapter& adapter, ibv_event_type type, int port) {
  for (const auto& [object, kind] : model().live) {
    if (kind != &LiveObjects::contexts) continue;
    auto* context = static_cast<ibv_context*>(object);
    if (context->device == &adapter) raise_event(context, {{.port_num = port}, type});
  }
}

void break_queue(CompletionQueue& queue) {
  if (std::exchange(queue.broken, true)) return;
  raise_event(queue.context, {{.cq = &queue}, IBV_EVENT_CQ_ERR});
  for (const auto& [number, pair] : model().queue_pairs) {
    if (pair->send_cq == &queue || pair->recv_cq == &queue) fail_fatally(*pair);
  }
}

void break_queue(SharedQueue& queue) {
  if (std::exchange(queue.broken, true)) return;
  raise_event(queue.context, {{.srq = &queue}, IBV_EVENT_SRQ_ERR});
  for (const auto& [number, pair] : model().queue_pairs) {
    if (pair->srq == &queue) fail_fatally(*pair);
  }
}

void forget_events(ibv_context* context, const void* object, int unacknowledged, const char* verb) {
  if (unacknowledged > 0) {
    violation("%s would hang: %d events have not been acknowledged", verb, unacknowledged);
  }
  std::vector<ibv_async_event>& events = context_of(context).events;
  const auto is_its = [&](const ibv_async_event& each) {
    return subject_of(each).object == object;
  };
  if (std::erase_if(events, is_its) > 0 && events.empty()) clear_descriptor(context->async_fd);
}

extern "C" {

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  while (!take_event(context_of(context), *event)) {
    if (!await_descriptor(context->async_fd)) return -1;
  }
  return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
  const Lock lock;
  const Subject subject = subject_of(*event);
  if (subject.object == nullptr || !is_live(subject.object, subject.kind, __func__)) return;
  int& unacknowledged = unacknowledged_of(subject);
  if (unacknowledged == 0) return violation("ibv_ack_async_event: it is acknowledged already");
  --unacknowledged;
}

}  // extern "C"
}  // namespace verbs_model
