// Creates and destroys queue pairs and shared receive queues.
#include "verbs_model/model.hpp"

namespace verbs_model {
namespace {

bool exceeds(std::uint32_t wanted, int limit, const char* verb, const char* what) {
  if (wanted <= static_cast<std::uint32_t>(limit)) return false;
  violation("%s: %s is %u, and the device allows %d", verb, what, wanted, limit);
  return true;
}

int judge_queue_pair(ibv_pd* pd, const ibv_qp_init_attr& wanted) {
  constexpr const char* verb = "ibv_create_qp";
  if (!is_live(pd, &LiveObjects::domains, verb) ||
      !is_live(wanted.send_cq, &LiveObjects::completion_queues, verb) ||
      !is_live(wanted.recv_cq, &LiveObjects::completion_queues, verb) ||
      (wanted.srq != nullptr && !is_live(wanted.srq, &LiveObjects::shared_queues, verb))) {
    return EINVAL;
  }
  if (const int error = fault(Verb::create_qp, pd->context)) return error;
  if (wanted.qp_type != IBV_QPT_RC) return EOPNOTSUPP;
  if (wanted.send_cq->context != pd->context || wanted.recv_cq->context != pd->context ||
      (wanted.srq != nullptr && wanted.srq->context != pd->context)) {
    return refuse(EINVAL, "ibv_create_qp: a CQ or the SRQ is of another context");
  }
  const Adapter& adapter = adapter_of(pd->context);
  const Device& spec = adapter.spec;
  const ibv_qp_cap& cap = wanted.cap;
  if (exceeds(cap.max_send_wr, spec.max_qp_wr, verb, "max_send_wr") ||
      exceeds(cap.max_send_sge, spec.max_sge, verb, "max_send_sge") ||
      (wanted.srq == nullptr &&
       (exceeds(cap.max_recv_wr, spec.max_qp_wr, verb, "max_recv_wr") ||
        exceeds(cap.max_recv_sge, std::min(spec.max_sge, most_sges), verb, "max_recv_sge")))) {
    return EINVAL;
  }
  return adapter.queue_pairs < spec.max_qp ? 0 : ENOMEM;
}

void count_uses(const QueuePair& pair, int change) {
  static_cast<Domain*>(pair.pd)->users += change;
  static_cast<CompletionQueue*>(pair.send_cq)->users += change;
  static_cast<CompletionQueue*>(pair.recv_cq)->users += change;
  if (pair.srq != nullptr) static_cast<SharedQueue*>(pair.srq)->users += change;
  adapter_of(pair.context).queue_pairs += change;
}

}  // namespace

extern "C" {

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  const Lock lock;
  if (!is_live(pd, &LiveObjects::domains, __func__)) return nullptr;
  if (fault(Verb::create_srq, pd->context) != 0) return nullptr;
  const Device& spec = adapter_of(pd->context).spec;
  const ibv_srq_attr& wanted = srq_init_attr->attr;
  if (wanted.max_wr == 0) return null_with(refuse(EINVAL, "ibv_create_srq: max_wr is zero"));
  if (exceeds(wanted.max_wr, spec.max_srq_wr, __func__, "max_wr") ||
      exceeds(wanted.max_sge, std::min(spec.max_sge, most_sges), __func__, "max_sge")) {
    return null_with(EINVAL);
  }
  auto* shared = new SharedQueue();
  shared->context = pd->context;
  shared->srq_context = srq_init_attr->srq_context;
  shared->pd = pd;
  shared->queue = ReceiveQueue(wanted.max_wr, wanted.max_sge);
  ++static_cast<Domain*>(pd)->users;
  add_live(shared, &LiveObjects::shared_queues);
  return shared;
}

int ibv_destroy_srq(ibv_srq* srq) {
  const Lock lock;
  if (!is_live(srq, &LiveObjects::shared_queues, __func__)) return EINVAL;
  auto* shared = static_cast<SharedQueue*>(srq);
  if (shared->users > 0) return refuse(EBUSY, "%s: %d queue pairs use it", __func__, shared->users);
  forget_events(srq->context, srq, shared->unacknowledged, __func__);
  --static_cast<Domain*>(srq->pd)->users;
  remove_live(shared);
  delete shared;
  return 0;
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const int errno_before = errno;
  const Lock lock;
  ibv_qp_cap& cap = qp_init_attr->cap;
  if (const int error = judge_queue_pair(pd, *qp_init_attr)) return null_with(error);
  // No verb tells this limit, so trying is no misuse.
  if (const Device& spec = adapter_of(pd->context).spec; cap.max_inline_data > spec.max_inline) {
    if (spec.excess_inline == Device::Excess::refused) return null_with(EINVAL);
    if (spec.excess_inline == Device::Excess::refused_without_errno) return null_with(errno_before);
    cap.max_inline_data = spec.max_inline;
  }
  if (qp_init_attr->srq != nullptr) cap.max_recv_wr = cap.max_recv_sge = 0;
  auto* pair = new QueuePair();
  pair->context = pd->context;
  pair->qp_context = qp_init_attr->qp_context;
  pair->pd = pd;
  pair->send_cq = qp_init_attr->send_cq;
  pair->recv_cq = qp_init_attr->recv_cq;
  pair->srq = qp_init_attr->srq;
  pair->qp_num = model().next_queue_pair++;
  pair->qp_type = IBV_QPT_RC;
  pair->attributes.cap = cap;
  pair->signal_all = qp_init_attr->sq_sig_all != 0;
  pair->sends.requests = Ring<SendRequest>(cap.max_send_wr);
  pair->sends.sges = Ring<ibv_sge>(cap.max_send_wr, cap.max_send_sge);
  pair->sends.inline_data = Ring<std::byte>(cap.max_send_wr, cap.max_inline_data);
  pair->own_receives = ReceiveQueue(cap.max_recv_wr, cap.max_recv_sge);
  count_uses(*pair, 1);
  model().queue_pairs.emplace(pair->qp_num, pair);
  model().scheduler.ready.reserve(model().queue_pairs.size());
  model().scheduler.stalled.reserve(model().queue_pairs.size());
  add_live(pair, &LiveObjects::queue_pairs);
  return pair;
}

int ibv_destroy_qp(ibv_qp* qp) {
  const Lock lock;
  if (!is_live(qp, &LiveObjects::queue_pairs, __func__)) return EINVAL;
  auto* pair = static_cast<QueuePair*>(qp);
  work_inline(2);
  discard_work(*pair);
  forget_events(qp->context, qp, pair->unacknowledged, __func__);
  count_uses(*pair, -1);
  model().queue_pairs.erase(qp->qp_num);
  remove_live(pair);
  delete pair;
  return 0;
}

}  // extern "C"
}  // namespace verbs_model
