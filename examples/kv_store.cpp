// A key-value store. Clients read its table with `get`, which on one host costs the server nothing,
// and ask the server to write. No client ever holds a lock, so one that is killed harms nobody.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <functional>
#include <iostream>
#include <keel/keel.hpp>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr keel::Tag table_key_tag = 1;
constexpr keel::Tag stored_tag = 2;
constexpr keel::HandlerId store_handler = 1;
constexpr std::size_t slot_count = 256;
constexpr std::uint64_t keys_per_client = 50;

// A get may overlap a write, and the checksum tells. A slot of zeros is free.
struct Slot {
  std::uint64_t key = 0;
  std::uint64_t value = 0;
  std::uint64_t checksum = 0;

  static Slot of(std::uint64_t key, std::uint64_t value) {
    return {key, value,
            std::hash<std::string>()(std::to_string(key) + '=' + std::to_string(value))};
  }
  [[nodiscard]] bool is_free() const { return key == 0 && value == 0 && checksum == 0; }
  [[nodiscard]] bool is_whole() const { return is_free() || checksum == of(key, value).checksum; }
};

// The slot that holds `key`, or else the free one where it belongs. Nothing if the table is full.
std::optional<std::size_t> find(std::uint64_t key, const std::function<Slot(std::size_t)>& read) {
  for (std::size_t step = 0; step < slot_count; ++step) {
    const std::size_t index = (key + step) % slot_count;
    const Slot slot = read(index);
    if (slot.is_free() || slot.key == key) return index;
  }
  return std::nullopt;
}

class Server {
 public:
  explicit Server(const keel::Context& context) : worker_(context.create_worker().value()) {
    const keel::Region region =
        worker_.allocate(slot_count * sizeof(Slot), {.rights = keel::Rights::read}).value();
    table_ = {reinterpret_cast<Slot*>(worker_.memory(region)->data()), slot_count};
    table_key_ = worker_.pack_key(region).value();
    worker_.on_active(store_handler, [this](const keel::ActiveMessage& asked) { store(asked); });
    worker_.on_disconnect([this](const keel::EndpointInfo& client) {
      std::cout << "A client has gone: " << client.error.message << '\n';
      forget(worker_.close(client.endpoint));
      ++departures_;
    });
  }

  std::string listen() {
    const auto welcome = [this](const keel::Applicant& client) {
      forget(worker_.send(client.endpoint, table_key_tag, table_key_));
      return true;
    };
    const keel::Listener listener = worker_.listen("127.0.0.1:0", welcome).value();
    return "127.0.0.1:" + std::to_string(worker_.port(listener).value());
  }

  bool serve_until_gone(int clients) {
    const auto are_gone = [&] {
      return departures_ == clients && worker_.counter("endpoints").value() == 0;
    };
    return worker_.wait_until(are_gone, std::chrono::minutes(1)) == keel::Status::ok;
  }

 private:
  void store(const keel::ActiveMessage& asked) {
    Slot slot;
    if (asked.header.size() == sizeof slot) std::memcpy(&slot, asked.header.data(), sizeof slot);
    const auto index = find(slot.key, [this](std::size_t each) { return table_[each]; });
    const bool is_stored = index && slot.is_whole() && !slot.is_free();
    if (is_stored) table_[*index] = slot;
    forget(worker_.send(asked.message.source, stored_tag, {}, {.immediate = is_stored}));
  }

  // These fail only with their client, of which `on_disconnect` tells.
  void forget(keel::Request request) {
    worker_.on_complete(request, [](const keel::Completion& /*done*/) {});
  }

  std::span<Slot> table_;
  std::vector<std::byte> table_key_;
  int departures_ = 0;
  keel::Worker worker_;  // last, because its handlers use the others
};

class Client {
 public:
  Client(const keel::Context& context, const std::string& where)
      : worker_(context.create_worker().value()), server_(worker_.connect(where).value()) {
    std::array<std::byte, 512> packed{};
    const auto arrived = finish(worker_.receive({.tag = table_key_tag, .source = server_}, packed));
    table_key_ = keel::RemoteKey::unpack({packed.data(), arrived.message.length}).value();
  }

  bool store(std::uint64_t key, std::uint64_t value) {
    const Slot slot = Slot::of(key, value);
    finish(worker_.send_active(server_, store_handler, {&slot, sizeof slot}, {}));
    return finish(worker_.receive({.tag = stored_tag, .source = server_}, {})).message.immediate ==
           1;
  }

  std::optional<std::uint64_t> load(std::uint64_t key) {
    Slot slot;
    const auto read = [&](std::size_t index) {
      do {
        finish(worker_.get(server_, table_key_, index * sizeof slot, {&slot, sizeof slot}));
      } while (!slot.is_whole());
      return slot;
    };
    return find(key, read) && !slot.is_free() ? std::optional(slot.value) : std::nullopt;
  }

  void close() { finish(worker_.close(server_)); }

 private:
  keel::Completion finish(keel::Request request) {
    const keel::Completion done = worker_.wait(request);
    if (done.status == keel::Status::ok) return done;
    throw std::runtime_error("the store says " + std::string(keel::to_string(done.status)));
  }

  keel::Worker worker_;
  keel::Endpoint server_;
  keel::RemoteKey table_key_;
};

// Stores squares, and is killed while it is connected and has the table mapped.
bool write_and_die(Client& client) {
  for (std::uint64_t key = 0; key < keys_per_client; ++key) {
    if (!client.store(key, key * key) || client.load(key) != key * key) return false;
  }
  return raise(SIGKILL) == 0;
}

// Finds what the dead client has stored, and adds keys that collide with those.
bool read_and_go_on(Client& client) {
  for (std::uint64_t key = 0; key < keys_per_client; ++key) {
    const std::uint64_t other = key + slot_count;
    if (client.load(key) != key * key || client.load(other)) return false;
    if (!client.store(other, key) || client.load(other) != key) return false;
  }
  client.close();
  return true;
}

}  // namespace

int main() {
  const keel::Context context = keel::Context::create().value();
  Server server(context);
  const std::string where = server.listen();
  int clients = 0;
  int status = 0;
  for (const auto work : {write_and_die, read_and_go_on}) {
    const pid_t child = fork();
    if (child == 0) {
      Client client(context, where);
      _exit(work(client) ? 0 : 1);
    }
    if (child < 0 || !server.serve_until_gone(++clients) || waitpid(child, &status, 0) < 0)
      return 1;
  }
  if (status != 0) return 1;
  std::cout << "The second client has read all that the first had stored.\n";
}
