// Words for statuses, events and port states. They are not those of the real library, so that no
// test comes to depend on either.
#include <infiniband/verbs.h>

#include <initializer_list>

namespace verbs_model {
namespace {

const char* word_at(unsigned index, std::initializer_list<const char*> words) {
  return index < words.size() ? words.begin()[index] : "unknown";
}

}  // namespace

extern "C" {

const char* ibv_wc_status_str(ibv_wc_status status) {
  return word_at(
      status, {"SUCCESS",          "LOC_LEN_ERR",       "LOC_QP_OP_ERR",     "LOC_EEC_OP_ERR",
               "LOC_PROT_ERR",     "WR_FLUSH_ERR",      "MW_BIND_ERR",       "BAD_RESP_ERR",
               "LOC_ACCESS_ERR",   "REM_INV_REQ_ERR",   "REM_ACCESS_ERR",    "REM_OP_ERR",
               "RETRY_EXC_ERR",    "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR",  "REM_INV_RD_REQ_ERR",
               "REM_ABORT_ERR",    "INV_EECN_ERR",      "INV_EEC_STATE_ERR", "FATAL_ERR",
               "RESP_TIMEOUT_ERR", "GENERAL_ERR"});
}

const char* ibv_event_type_str(ibv_event_type event) {
  return word_at(
      event, {"CQ_ERR", "QP_FATAL", "QP_REQ_ERR", "QP_ACCESS_ERR", "COMM_EST", "SQ_DRAINED",
              "PATH_MIG", "PATH_MIG_ERR", "DEVICE_FATAL", "PORT_ACTIVE", "PORT_ERR", "LID_CHANGE",
              "PKEY_CHANGE", "SM_CHANGE", "SRQ_ERR", "SRQ_LIMIT_REACHED", "QP_LAST_WQE_REACHED",
              "CLIENT_REREGISTER", "GID_CHANGE"});
}

const char* ibv_port_state_str(ibv_port_state port_state) {
  return word_at(port_state, {"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"});
}

}  // extern "C"
}  // namespace verbs_model
