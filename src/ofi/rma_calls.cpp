// The variants of `fi_read` and `fi_write`, which all call `Initiator::post`.
#include "ofi/endpoint.hpp"
#include "ofi/pieces.hpp"

namespace keel::ofi {
namespace {

struct RemoteIov {
  RemoteIov(fi_addr_t own_target, std::uint64_t address, std::uint64_t key)
      : target(own_target), extents{{{key, address, max_message_bytes}}} {}
  RemoteIov(fi_addr_t own_target, std::span<const fi_rma_iov> pieces) : target(own_target) {
    std::ranges::transform(pieces, extents.begin(), [](const fi_rma_iov& each) {
      return Extent{each.key, each.addr, each.len};
    });
  }

  fi_addr_t target;
  std::array<Extent, max_extents> extents{};
};

// It is a write if `Byte` is const, and otherwise a read.
template <class Byte>
ssize_t transfer(Endpoint& endpoint, const Buffers<Byte>& local, const RemoteIov& remote,
                 void* context, std::uint64_t flags, std::uint64_t immediate = 0) {
  Access access{.target = remote.target,
                .extents = remote.extents,
                .size_bytes = size_of(local),
                .immediate = immediate,
                .context = context,
                .flags = flags};
  if constexpr (std::is_const_v<Byte>) {
    access.request.kind = RmaRequest::Kind::write;
    access.data = local;
  } else {
    access.request.kind = RmaRequest::Kind::read;
    access.results = local;
    access.flags &= ~(FI_REMOTE_CQ_DATA | FI_INJECT);
  }
  return endpoint.initiator.post(access);
}

template <class Byte, class Void>
ssize_t transfer_plain(Endpoint& endpoint, Void* local, std::size_t size_bytes, void* /*region*/,
                       fi_addr_t target, std::uint64_t address, std::uint64_t key, void* context) {
  return transfer<Byte>(endpoint, {local, size_bytes}, {target, address, key}, context,
                        endpoint.transmit_flags);
}

template <class Byte>
ssize_t transfer_list(Endpoint& endpoint, const iovec* pieces, void** /*regions*/,
                      std::size_t count, fi_addr_t target, std::uint64_t address, std::uint64_t key,
                      void* context) {
  return transfer<Byte>(endpoint, Pieces<Byte>(pieces, count), {target, address, key}, context,
                        endpoint.transmit_flags);
}

template <class Byte>
ssize_t transfer_message(Endpoint& endpoint, const fi_msg_rma* message, std::uint64_t flags) {
  if (!has_remote_pieces(message)) return -FI_EINVAL;
  return transfer<Byte>(endpoint, Pieces<Byte>(message->msg_iov, message->iov_count),
                        {message->addr, std::span(message->rma_iov, message->rma_iov_count)},
                        message->context, flags & ~no_completion, message->data);
}

ssize_t write_with_data(Endpoint& endpoint, const void* data, std::size_t size_bytes,
                        void* /*region*/, std::uint64_t immediate, fi_addr_t target,
                        std::uint64_t address, std::uint64_t key, void* context) {
  return transfer(endpoint, ConstBuffers(data, size_bytes), {target, address, key}, context,
                  endpoint.transmit_flags | FI_REMOTE_CQ_DATA, immediate);
}

ssize_t inject_write(Endpoint& endpoint, const void* data, std::size_t size_bytes, fi_addr_t target,
                     std::uint64_t address, std::uint64_t key) {
  return transfer(endpoint, ConstBuffers(data, size_bytes), {target, address, key}, nullptr,
                  injected);
}

ssize_t inject_write_with_data(Endpoint& endpoint, const void* data, std::size_t size_bytes,
                               std::uint64_t immediate, fi_addr_t target, std::uint64_t address,
                               std::uint64_t key) {
  return transfer(endpoint, ConstBuffers(data, size_bytes), {target, address, key}, nullptr,
                  injected | FI_REMOTE_CQ_DATA, immediate);
}

}  // namespace

fi_ops_rma rma_calls = {.size = sizeof(fi_ops_rma),
                        .read = locked<&transfer_plain<std::byte, void>>,
                        .readv = locked<&transfer_list<std::byte>>,
                        .readmsg = locked<&transfer_message<std::byte>>,
                        .write = locked<&transfer_plain<const std::byte, const void>>,
                        .writev = locked<&transfer_list<const std::byte>>,
                        .writemsg = locked<&transfer_message<const std::byte>>,
                        .inject = locked<&inject_write>,
                        .writedata = locked<&write_with_data>,
                        .injectdata = locked<&inject_write_with_data>};

}  // namespace keel::ofi
