// Endpoints on the provider as a client opens them, through libfabric.
#pragma once

#include <gtest/gtest.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace keel::test {

using Info = std::unique_ptr<fi_info, void (*)(fi_info*)>;
using FabricName = std::array<char, FI_NAME_MAX>;
using Data = std::vector<unsigned char>;

inline constexpr int wait_limit_ms = 60'000;
inline constexpr std::size_t rendezvous_bytes = 300'000;

/// Hints that name the provider and nothing else.
[[nodiscard]] Info make_hints();
/// Null if the provider turns the hints down.
[[nodiscard]] Info get_info(const Info& hints, const char* node = nullptr,
                            const char* service = nullptr, std::uint64_t flags = 0);
[[nodiscard]] Data patterned(std::size_t size_bytes, unsigned seed = 0);
/// Throws unless a call has returned zero.
void must(ssize_t result);
/// The same, once the call no longer gives `-FI_EAGAIN`.
void retry(const std::function<ssize_t()>& call);

/// A completion of either kind: `err` is zero for a success.
struct Outcome : fi_cq_err_entry {
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  std::string message;
};

struct Node {
  fid_ep* endpoint = nullptr;
  fid_cq* queue = nullptr;
  fid_cntr* counter = nullptr;
  /// In the site's address vector.
  fi_addr_t address = FI_ADDR_NOTAVAIL;

  [[nodiscard]] FabricName name() const;
  [[nodiscard]] Outcome next() const;
  /// The same for a completion that must be a success.
  Outcome succeed() const;
  [[nodiscard]] bool is_quiet() const;
};

/// A tagged receive from any source.
ssize_t receive_with(const Node& node, std::uint64_t tag, std::uint64_t flags, void* context,
                     Data* buffer = nullptr);
/// An empty tagged message.
ssize_t send_with(const Node& node, fi_addr_t to, std::uint64_t tag, std::uint64_t flags);
/// Its remote CQ data, if `flags` ask for any, is 9.
ssize_t write_with(const Node& node, fi_addr_t to, const Data& data,
                   const std::vector<fi_rma_iov>& remote, std::uint64_t flags,
                   void* context = nullptr);
Outcome peek(const Node& node, std::uint64_t tag, std::uint64_t flags, void* context);
Outcome peek_until_found(const Node& node, std::uint64_t tag);
/// Its context is `buffer`.
ssize_t post_multi_receive(const Node& node, Data& buffer, fi_addr_t from = FI_ADDR_UNSPEC);

struct NodeOptions {
  std::uint64_t queue_flags = 0;
  std::uint64_t counted = FI_SEND | FI_READ | FI_WRITE;
  fi_cq_format format = FI_CQ_FORMAT_TAGGED;
  fi_info* info = nullptr;
  bool is_inserted = true;
};

/// A domain and its address vector. Reading any of its queues drives all of its endpoints.
class Site {
 public:
  /// `chosen` replaces what the hints would give.
  explicit Site(const Info& hints = make_hints(), Info chosen = {nullptr, fi_freeinfo});
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  ~Site();

  Node add_node(const NodeOptions& options = {});
  Node add_service(const char* node, const std::string& service);
  fi_addr_t insert(const FabricName& name) const;
  fi_addr_t insert(const char* node, const std::string& service) const;
  fid_mr* add_region(void* memory, std::size_t size_bytes, std::uint64_t key,
                     std::uint64_t rights = FI_REMOTE_READ | FI_REMOTE_WRITE);
  void close(fid& object);

  Info info;
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  fid_av* vector = nullptr;

 private:
  std::vector<fid*> opened_;
};

/// Has `target`, which is at `address`, confirm an empty message from `source`. Neither queue may
/// get another entry meanwhile.
void send_confirmed(const Node& source, fi_addr_t address, const Node& target,
                    std::uint64_t tag = 0);
/// Closes `node` gracefully, and progresses `peer`, whose reply the close needs.
void close_with_progress(Site& site, const Node& node, const Node& peer);

/// An endpoint that has been promised nothing but send after send.
Node add_unordered_node(Site& site);

/// A target that counts no accesses, and so allows direct ones. It has a domain of its own, so it
/// is driven only when a test says so. Its regions' memory must outlive it.
struct Owner {
  Owner(Site& peers, const Node& own_initiator);

  /// Drives both sides until the initiator has a completion, and returns its error.
  [[nodiscard]] int serve() const;
  /// Registers `memory`, and has the initiator learn all that it needs for direct accesses.
  fid_mr* add_known_region(Data& memory, std::uint64_t key);

  Site site;
  Node node = site.add_node();
  Node initiator;
  fi_addr_t address;
};

/// Two nodes on one site, over each transport.
class OfiPair : public testing::TestWithParam<std::string> {
 public:
  ~OfiPair() override;

 protected:
  void SetUp() override;

  std::unique_ptr<Site> site;
  Node one;
  Node two;
};

}  // namespace keel::test
