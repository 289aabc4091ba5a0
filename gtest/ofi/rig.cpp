// libfabric reads its variables once, at its first call, which is always `make_hints`.
#include "ofi/rig.hpp"

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "support/scenario.hpp"

namespace keel::test {

INSTANTIATE_TEST_SUITE_P(, OfiPair, testing::Values("shm", "tcp"),
                         [](const auto& each) { return each.param; });
INSTANTIATE_TEST_SUITE_P(Ib, OfiPair, testing::Values("ib"),
                         [](const auto& each) { return each.param; });

Info make_hints() {
  setenv("FI_PROVIDER_PATH", KEEL_PROVIDER_PATH, 1);
  setenv("FI_PROVIDER", "keel", 1);
  setenv("KEEL_TCP_INTERFACES", "lo", 1);
  Info hints(fi_allocinfo(), fi_freeinfo);
  hints->fabric_attr->prov_name = strdup("keel");
  return hints;
}

Info get_info(const Info& hints, const char* node, const char* service, std::uint64_t flags) {
  fi_info* info = nullptr;
  const int result = fi_getinfo(FI_VERSION(1, 17), node, service, flags, hints.get(), &info);
  EXPECT_TRUE(result == 0 || result == -FI_ENODATA) << result;
  return {result == 0 ? info : nullptr, fi_freeinfo};
}

Data patterned(std::size_t size_bytes, unsigned seed) {
  Data data(size_bytes);
  for (std::size_t at = 0; at < size_bytes; ++at) {
    data[at] = static_cast<unsigned char>((at + seed) % 251 + 1);
  }
  return data;
}

void must(ssize_t result) {
  if (result != 0) throw std::runtime_error(fi_strerror(static_cast<int>(-result)));
}

void retry(const std::function<ssize_t()>& call) {
  ssize_t result = call();
  while (result == -FI_EAGAIN) result = call();
  must(result);
}

FabricName Node::name() const {
  FabricName name{};
  std::size_t size_bytes = name.size();
  must(fi_getname(&endpoint->fid, name.data(), &size_bytes));
  return name;
}

Outcome Node::next() const {
  Outcome outcome{};
  fi_cq_err_entry& entry = outcome;
  const ssize_t result = fi_cq_sreadfrom(queue, &entry, 1, &outcome.source, nullptr, wait_limit_ms);
  if (result != -FI_EAVAIL) return must(result == 1 ? 0 : result), outcome;
  EXPECT_EQ(fi_cq_readerr(queue, &entry, 0), 1);
  outcome.message = fi_cq_strerror(queue, entry.prov_errno, entry.err_data, nullptr, 0);
  return outcome;
}

Outcome Node::succeed() const {
  Outcome outcome = next();
  EXPECT_EQ(outcome.err, 0) << outcome.message;
  return outcome;
}

bool Node::is_quiet() const { return fi_cq_read(queue, nullptr, 0) == -FI_EAGAIN; }

ssize_t receive_with(const Node& node, std::uint64_t tag, std::uint64_t flags, void* context,
                     Data* buffer) {
  const iovec piece = buffer == nullptr ? iovec{} : iovec{buffer->data(), buffer->size()};
  const fi_msg_tagged message{&piece, nullptr, 1, FI_ADDR_UNSPEC, tag, 0, context, 0};
  return fi_trecvmsg(node.endpoint, &message, flags);
}

ssize_t send_with(const Node& node, fi_addr_t to, std::uint64_t tag, std::uint64_t flags) {
  const fi_msg_tagged message{nullptr, nullptr, 0, to, tag, 0, nullptr, 0};
  return fi_tsendmsg(node.endpoint, &message, flags);
}

ssize_t write_with(const Node& node, fi_addr_t to, const Data& data,
                   const std::vector<fi_rma_iov>& remote, std::uint64_t flags, void* context) {
  const iovec local{const_cast<unsigned char*>(data.data()), data.size()};
  const fi_msg_rma message{&local, nullptr, 1, to, remote.data(), remote.size(), context, 9};
  return fi_writemsg(node.endpoint, &message, flags);
}

Outcome peek(const Node& node, std::uint64_t tag, std::uint64_t flags, void* context) {
  must(receive_with(node, tag, FI_PEEK | flags, context));
  return node.next();
}

Outcome peek_until_found(const Node& node, std::uint64_t tag) {
  Outcome outcome = peek(node, tag, 0, nullptr);
  while (outcome.err == FI_ENOMSG) outcome = peek(node, tag, 0, nullptr);
  return outcome;
}

ssize_t post_multi_receive(const Node& node, Data& buffer, fi_addr_t from) {
  const iovec piece{buffer.data(), buffer.size()};
  const fi_msg message{&piece, nullptr, 1, from, &buffer, 0};
  return fi_recvmsg(node.endpoint, &message, FI_MULTI_RECV);
}

Site::Site(const Info& hints, Info chosen) : info(chosen ? std::move(chosen) : get_info(hints)) {
  if (!info) throw std::runtime_error("libfabric does not find the provider");
  must(fi_fabric(info->fabric_attr, &fabric, nullptr));
  must(fi_domain(fabric, info.get(), &domain, nullptr));
  fi_av_attr attributes{};
  must(fi_av_open(domain, &attributes, &vector, nullptr));
  opened_ = {&fabric->fid, &domain->fid, &vector->fid};
}

Site::~Site() {
  while (!opened_.empty()) close(*opened_.back());
}

void Site::close(fid& object) {
  std::erase(opened_, &object);
  EXPECT_EQ(fi_close(&object), 0);
}

Node Site::add_node(const NodeOptions& options) {
  Node node;
  fi_cq_attr queue{};
  queue.format = options.format;
  queue.wait_obj = FI_WAIT_FD;
  fi_cntr_attr counter{};
  counter.wait_obj = FI_WAIT_UNSPEC;
  must(fi_cq_open(domain, &queue, &node.queue, nullptr));
  must(fi_cntr_open(domain, &counter, &node.counter, nullptr));
  must(fi_endpoint(domain, options.info != nullptr ? options.info : info.get(), &node.endpoint,
                   nullptr));
  opened_.insert(opened_.end(), {&node.queue->fid, &node.counter->fid, &node.endpoint->fid});
  must(fi_ep_bind(node.endpoint, &vector->fid, 0));
  must(fi_ep_bind(node.endpoint, &node.queue->fid, FI_TRANSMIT | FI_RECV | options.queue_flags));
  must(fi_ep_bind(node.endpoint, &node.counter->fid, options.counted));
  must(fi_enable(node.endpoint));
  if (options.is_inserted) node.address = insert(node.name());
  return node;
}

Node Site::add_service(const char* node, const std::string& service) {
  const Info no_hints(nullptr, fi_freeinfo);
  const Info source = get_info(no_hints, node, service.c_str(), FI_SOURCE);
  return add_node({.info = source.get(), .is_inserted = false});
}

fi_addr_t Site::insert(const char* node, const std::string& service) const {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  EXPECT_EQ(fi_av_insertsvc(vector, node, service.c_str(), &address, 0, nullptr), 1);
  return address;
}

fi_addr_t Site::insert(const FabricName& name) const {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  EXPECT_EQ(fi_av_insert(vector, name.data(), 1, &address, 0, nullptr), 1);
  return address;
}

fid_mr* Site::add_region(void* memory, std::size_t size_bytes, std::uint64_t key,
                         std::uint64_t rights) {
  fid_mr* region = nullptr;
  must(fi_mr_reg(domain, memory, size_bytes, rights, 0, key, 0, &region, nullptr));
  opened_.push_back(&region->fid);
  return region;
}

void send_confirmed(const Node& source, fi_addr_t address, const Node& target, std::uint64_t tag) {
  must(send_with(source, address, tag, FI_TRANSMIT_COMPLETE));
  while (source.is_quiet()) EXPECT_TRUE(target.is_quiet());
  source.succeed();
}

void close_with_progress(Site& site, const Node& node, const Node& peer) {
  const std::jthread driver([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(peer.is_quiet());
  });
  site.close(node.endpoint->fid);
}

Owner::Owner(Site& peers, const Node& own_initiator)
    : initiator(own_initiator), address(peers.insert(node.name())) {}

int Owner::serve() const {
  while (initiator.is_quiet()) EXPECT_TRUE(fi_cq_read(node.queue, nullptr, 0) != -FI_EAVAIL);
  return initiator.next().err;
}

// The first write learns Keel's key, and over verbs the second learns the rkey.
fid_mr* Owner::add_known_region(Data& memory, std::uint64_t key) {
  fid_mr* region = site.add_region(memory.data(), memory.size(), key);
  const Data same = memory;
  for (int each = 0; each < 2; ++each) {
    must(write_with(initiator, address, same, {{0, same.size(), key}}, 0));
    EXPECT_EQ(serve(), 0);
  }
  return region;
}

Node add_unordered_node(Site& site) {
  const Info hints = make_hints();
  hints->tx_attr->msg_order = FI_ORDER_SAS;
  const Info info = get_info(hints);
  EXPECT_EQ(info->tx_attr->msg_order, FI_ORDER_SAS);
  return site.add_node({.info = info.get()});
}

void OfiPair::SetUp() {
  if (GetParam() == "ib" && !has_rdma_nic()) GTEST_SKIP() << "this needs an RDMA device";
  setenv("KEEL_TRANSPORTS", GetParam().c_str(), 1);
  site = std::make_unique<Site>();
  one = site->add_node();
  two = site->add_node({.counted = FI_REMOTE_READ | FI_REMOTE_WRITE});
}

OfiPair::~OfiPair() { unsetenv("KEEL_TRANSPORTS"); }

}  // namespace keel::test
