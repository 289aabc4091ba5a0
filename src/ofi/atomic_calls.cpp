// The `fi_atomic` calls. Each variant calls the next more general one.
#include "ofi/atomics.hpp"
#include "ofi/endpoint.hpp"
#include "ofi/pieces.hpp"

namespace keel::ofi {
namespace {

using Elements = std::span<const fi_ioc>;

// `family` is as for `query_atomic`.
ssize_t post_atomic(Endpoint& endpoint, std::uint64_t family, const fi_msg_atomic* message,
                    Elements compare_list, Elements result_list, std::uint64_t flags) {
  if (!has_remote_pieces(message)) return -FI_EINVAL;
  // With `FI_TAGGED`, the target would be a posted tagged receive, which is not supported.
  if ((flags & FI_TAGGED) != 0) return -FI_EOPNOTSUPP;
  fi_atomic_attr limits{};
  if (const int error = query_atomic(nullptr, message->datatype, message->op, &limits, family))
    return error;
  const bool only_reads = message->op == FI_ATOMIC_READ;
  const ConstPieces operands(message->msg_iov, only_reads ? 0 : message->iov_count, limits.size);
  const ConstPieces compare(compare_list.data(), compare_list.size(), limits.size);
  const MutablePieces results(result_list.data(), result_list.size(), limits.size);
  Access access{.target = message->addr,
                .data = operands,
                .compare = compare,
                .results = results,
                .immediate = message->data,
                .context = message->context,
                .flags = flags};
  const std::size_t size_bytes = only_reads ? size_of(access.results) : size_of(access.data);
  if (size_bytes > small_bytes) return size_bytes == invalid_size ? -FI_EINVAL : -FI_EMSGSIZE;
  if ((family != 0 && size_of(access.results) != size_bytes) ||
      (family == FI_COMPARE_ATOMIC && size_of(access.compare) != size_bytes)) {
    return -FI_EINVAL;
  }
  access.size_bytes = size_bytes;
  std::ranges::transform(
      std::span(message->rma_iov, message->rma_iov_count), access.extents.begin(),
      [&](const fi_rma_ioc& each) {
        return Extent{each.key, each.addr, std::min(each.count, small_bytes) * limits.size};
      });
  access.request = {.kind = family == 0 ? RmaRequest::Kind::atomic : RmaRequest::Kind::fetch_atomic,
                    .datatype = static_cast<std::uint8_t>(message->datatype),
                    .op = static_cast<std::uint16_t>(message->op)};
  return endpoint.initiator.post(access);
}

// The arguments that are common to the calls that take no `fi_msg_atomic`.
struct Update {
  fi_addr_t target;
  std::uint64_t address;
  std::uint64_t key;
  fi_datatype datatype;
  fi_op op;
  void* context;
};

ssize_t post_lists(Endpoint& endpoint, std::uint64_t family, Elements operands, Elements compare,
                   Elements results, const Update& update, std::uint64_t flags) {
  const fi_rma_ioc remote{update.address, SIZE_MAX, update.key};
  const fi_msg_atomic message{operands.data(), nullptr, operands.size(), update.target,
                              &remote,         1,       update.datatype, update.op,
                              update.context,  0};
  return post_atomic(endpoint, family, &message, compare, results, flags);
}

std::array<fi_ioc, 1> one_list(const void* elements, std::size_t count) {
  return {{{const_cast<void*>(elements), count}}};
}

// `Rest` are the fields of `Update`, which end every signature.
template <class... Rest>
struct AtomicCalls {
  static ssize_t update_list(Endpoint& endpoint, const fi_ioc* operands, void** /*regions*/,
                             std::size_t count, Rest... rest) {
    return post_lists(endpoint, 0, {operands, count}, {}, {}, {rest...}, endpoint.transmit_flags);
  }
  static ssize_t update(Endpoint& endpoint, const void* operands, std::size_t count,
                        void* /*region*/, Rest... rest) {
    return update_list(endpoint, one_list(operands, count).data(), nullptr, 1, rest...);
  }
  static ssize_t fetch_list(Endpoint& endpoint, const fi_ioc* operands, void** /*regions*/,
                            std::size_t count, fi_ioc* results, void** /*regions*/,
                            std::size_t result_count, Rest... rest) {
    return post_lists(endpoint, FI_FETCH_ATOMIC, {operands, count}, {}, {results, result_count},
                      {rest...}, endpoint.transmit_flags);
  }
  static ssize_t fetch(Endpoint& endpoint, const void* operands, std::size_t count,
                       void* /*region*/, void* results, void* /*region*/, Rest... rest) {
    return post_lists(endpoint, FI_FETCH_ATOMIC, one_list(operands, count), {},
                      one_list(results, count), {rest...}, endpoint.transmit_flags);
  }
  static ssize_t compare_list(Endpoint& endpoint, const fi_ioc* operands, void** /*regions*/,
                              std::size_t count, const fi_ioc* expected, void** /*regions*/,
                              std::size_t expected_count, fi_ioc* results, void** /*regions*/,
                              std::size_t result_count, Rest... rest) {
    return post_lists(endpoint, FI_COMPARE_ATOMIC, {operands, count}, {expected, expected_count},
                      {results, result_count}, {rest...}, endpoint.transmit_flags);
  }
  static ssize_t compare(Endpoint& endpoint, const void* operands, std::size_t count,
                         void* /*region*/, const void* expected, void* /*region*/, void* results,
                         void* /*region*/, Rest... rest) {
    return post_lists(endpoint, FI_COMPARE_ATOMIC, one_list(operands, count),
                      one_list(expected, count), one_list(results, count), {rest...},
                      endpoint.transmit_flags);
  }
};
using Atomics = AtomicCalls<fi_addr_t, std::uint64_t, std::uint64_t, fi_datatype, fi_op, void*>;

ssize_t inject_update(Endpoint& endpoint, const void* operands, std::size_t count, fi_addr_t target,
                      std::uint64_t address, std::uint64_t key, fi_datatype datatype, fi_op op) {
  return post_lists(endpoint, 0, one_list(operands, count), {}, {},
                    {target, address, key, datatype, op, nullptr}, injected);
}

ssize_t update_message(Endpoint& endpoint, const fi_msg_atomic* message, std::uint64_t flags) {
  return post_atomic(endpoint, 0, message, {}, {}, flags & ~no_completion);
}

ssize_t fetch_message(Endpoint& endpoint, const fi_msg_atomic* message, fi_ioc* results,
                      void** /*regions*/, std::size_t result_count, std::uint64_t flags) {
  return post_atomic(endpoint, FI_FETCH_ATOMIC, message, {}, {results, result_count},
                     flags & ~no_completion);
}

ssize_t compare_message(Endpoint& endpoint, const fi_msg_atomic* message, const fi_ioc* expected,
                        void** /*regions*/, std::size_t expected_count, fi_ioc* results,
                        void** /*regions*/, std::size_t result_count, std::uint64_t flags) {
  return post_atomic(endpoint, FI_COMPARE_ATOMIC, message, {expected, expected_count},
                     {results, result_count}, flags & ~no_completion);
}

template <std::uint64_t family>
int max_elements(fid_ep* /*endpoint*/, fi_datatype datatype, fi_op op,
                 std::size_t* count) noexcept {
  fi_atomic_attr limits{};
  const int result = query_atomic(nullptr, datatype, op, &limits, family);
  if (result == 0 && count != nullptr) *count = limits.count;
  return result;
}

}  // namespace

fi_ops_atomic atomic_calls = {.size = sizeof(fi_ops_atomic),
                              .write = locked<&Atomics::update>,
                              .writev = locked<&Atomics::update_list>,
                              .writemsg = locked<&update_message>,
                              .inject = locked<&inject_update>,
                              .readwrite = locked<&Atomics::fetch>,
                              .readwritev = locked<&Atomics::fetch_list>,
                              .readwritemsg = locked<&fetch_message>,
                              .compwrite = locked<&Atomics::compare>,
                              .compwritev = locked<&Atomics::compare_list>,
                              .compwritemsg = locked<&compare_message>,
                              .writevalid = max_elements<0>,
                              .readwritevalid = max_elements<FI_FETCH_ATOMIC>,
                              .compwritevalid = max_elements<FI_COMPARE_ATOMIC>};

}  // namespace keel::ofi
