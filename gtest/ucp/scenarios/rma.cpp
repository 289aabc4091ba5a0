// Scenarios of mapped memory, puts, gets and atomics.
#include <sys/mman.h>

#include <cstring>

#include "ucp/scenarios/scenario.hpp"

namespace keel::ucp_test {
namespace {

ucs_status_t put_and_flush(ucp_ep_h endpoint, const Bytes& bytes, std::uint64_t to,
                           ucp_rkey_h key) {
  require(sending(ucp_put_nbx(endpoint, bytes.data(), bytes.size(), to, key, Param::send()))
              .wait()
              .status,
          "ucp_put_nbx");
  return finish(ucp_ep_flush_nbx(endpoint, Param::send()));
}

/// Calls `body` with memory that the library allocates, and then with the program's own.
void for_each_memory(Pair& p, std::size_t size,
                     const std::function<void(const Memory&, ucp_rkey_h)>& body) {
  const Memory allocated(p.context_b, size);
  body(allocated, Key(p.ab, allocated.key()));
  Bytes own(size);
  const Memory mapped(p.context_b, map_params(own.data(), size, 0));
  body(mapped, Key(p.ab, mapped.key()));
}

SCENARIO(rma, put_and_get) {
  Pair p;
  for_each_memory(p, large + 16, [&](const Memory& memory, ucp_rkey_h key) {
    for (const std::size_t size : sizes) {
      say("put", put_and_flush(p.ab, pattern(size, size), memory.address() + 3, key));
      say("the target", digest(memory.data(), size + 16));
      Bytes got(size);
      say("get",
          sending(ucp_get_nbx(p.ab, got.data(), size, memory.address() + 5, key, Param::send()))
              .wait(),
          got);
    }
  });
}

SCENARIO(rma, a_fence_orders_a_message_behind_a_put) {
  Pair p;
  for_each_memory(p, large, [&](const Memory& memory, ucp_rkey_h key) {
    const Bytes sent = pattern(large);
    Bytes note(8);
    Request put =
        sending(ucp_put_nbx(p.ab, sent.data(), large, memory.address(), key, Param::send()));
    while_serving(p.b, [&] { say("fence", ucp_worker_fence(p.a)); });
    Request send = send_tag(p.ab, note, 1);
    await_tag(p.b, 1);
    say("the target", digest(memory.data(), large));
    say("put", put.wait());
    say("sent", send.wait());
    say("received", receive_tag(p.b, note, 1).wait().status);
  });
}

SCENARIO(rma, deprecated_calls) {
  Pair p;
  for_each_memory(p, 100'000, [&](const Memory& memory, ucp_rkey_h key) {
    const std::uint64_t at = memory.address();
    for (const std::size_t size : {8, 100'000}) {
      Bytes sent = pattern(size, 1);
      Bytes got(size);
      say("put_nb", finish(ucp_put_nb(p.ab, sent.data(), size, at, key, on_sent)));
      say("ep_flush_nb", finish(ucp_ep_flush_nb(p.ab, 0, on_sent)));
      say("get_nb", finish(ucp_get_nb(p.ab, got.data(), size, at, key, on_sent)), got);
      sent = pattern(size, 2);
      say("put_nbi fails", UCS_STATUS_IS_ERR(ucp_put_nbi(p.ab, sent.data(), size, at, key)));
      say("worker_flush_nb", finish(ucp_worker_flush_nb(p.a, 0, on_sent)));
      say("get_nbi fails", UCS_STATUS_IS_ERR(ucp_get_nbi(p.ab, got.data(), size, at, key)));
      say("worker_flush_nbx", finish(ucp_worker_flush_nbx(p.a, Param::send())), got);
      sent = pattern(size, 3);
      while_serving(p.b, [&] {
        say("put", ucp_put(p.ab, sent.data(), size, at, key));
        say("ep_flush", ucp_ep_flush(p.ab));
        say("get", ucp_get(p.ab, got.data(), size, at, key), got);
        say("worker_flush", ucp_worker_flush(p.a));
      });
    }
  });
}

SCENARIO(rma, a_fence_orders_puts) {
  Pair p;
  const Bytes first = pattern(500'000, 1);
  const Bytes second = pattern(8, 2);
  for_each_memory(p, first.size(), [&](const Memory& memory, ucp_rkey_h key) {
    while_serving(p.b, [&] {
      Request put(
          ucp_put_nbx(p.ab, first.data(), first.size(), memory.address(), key, Param::send()));
      say("fence", ucp_worker_fence(p.a));
      say("put", put_and_flush(p.ab, second, memory.address() + first.size() - 8, key));
      say("the first put", put.wait());
    });
    say("the target", digest(memory.data(), first.size()));
  });
}

template <class Word>
void each_atomic(ucp_ep_h endpoint, const Memory& memory, ucp_rkey_h key) {
  // Through a mapping, the fetching AND, OR and XOR of UCX 1.13 take the target for their operand.
  void* pointer = nullptr;
  const bool fetches_bitwise = ucp_rkey_ptr(key, memory.address(), &pointer) != UCS_OK;
  auto* words = reinterpret_cast<Word*>(memory.data());
  const std::uint64_t at = memory.address() + sizeof(Word);
  const auto start = static_cast<Word>(0xf0f0'1234'fff0'5678);
  const auto other = static_cast<Word>(0x0ff0'0001'0ff0'0001);
  const auto run = [&](const char* call, int op, const std::function<void*(Word&)>& post) {
    words[1] = start;
    Word result = 77;
    const ucs_status_t status = finish(post(result));
    require(finish(ucp_ep_flush_nbx(endpoint, Param::send())), "ucp_ep_flush_nbx");
    say(call, op, status, "result", result, "target", words[0], words[1], words[2]);
  };
  for (const Word operand : {other, start}) {
    for (int op = 0; op < UCP_ATOMIC_OP_LAST; ++op) {
      const auto post = [&](const ucp_request_param_t* param) {
        return ucp_atomic_op_nbx(endpoint, static_cast<ucp_atomic_op_t>(op), &operand, 1, at, key,
                                 param);
      };
      Param param = Param::send().type(ucp_dt_make_contig(sizeof(Word)));
      if (op != UCP_ATOMIC_OP_SWAP && op != UCP_ATOMIC_OP_CSWAP) {
        run("op_nbx", op, [&](Word&) { return post(param); });
      }
      if (op >= UCP_ATOMIC_OP_AND && !fetches_bitwise) continue;
      run("fetching op_nbx", op, [&](Word& result) { return post(param.reply(&result)); });
    }
    for (int op = 0; op < (fetches_bitwise ? UCP_ATOMIC_FETCH_OP_LAST : UCP_ATOMIC_FETCH_OP_FAND);
         ++op) {
      run("fetch_nb", op, [&](Word& result) {
        return ucp_atomic_fetch_nb(endpoint, static_cast<ucp_atomic_fetch_op_t>(op), operand,
                                   &result, sizeof(Word), at, key, on_sent);
      });
    }
  }
  for (int op = 0; op < UCP_ATOMIC_POST_OP_LAST; ++op) {
    run("post", op, [&](Word&) {
      return UCS_STATUS_PTR(ucp_atomic_post(endpoint, static_cast<ucp_atomic_post_op_t>(op), other,
                                            sizeof(Word), at, key));
    });
  }
}

SCENARIO(rma, atomics) {
  Pair p;
  for_each_memory(p, 64, [&](const Memory& memory, ucp_rkey_h key) {
    each_atomic<std::uint32_t>(p.ab, memory, key);
    std::memset(memory.data(), 0, 64);
    each_atomic<std::uint64_t>(p.ab, memory, key);
  });
}

SCENARIO(rma, blocking_atomics) {
  Pair p;
  const Memory memory(p.context_b, 64);
  const Key key(p.ab, memory.key());
  const std::uint64_t at = memory.address();
  while_serving(p.b, [&] {
    std::uint32_t narrow = 0;
    say("add32", ucp_atomic_add32(p.ab, 5, at, key));
    say("flush", ucp_ep_flush(p.ab));
    say("fadd32", ucp_atomic_fadd32(p.ab, 6, at, key, &narrow), narrow);
    say("swap32", ucp_atomic_swap32(p.ab, 20, at, key, &narrow), narrow);
    say("cswap32", ucp_atomic_cswap32(p.ab, 20, 30, at, key, &narrow), narrow);
    say("cswap32", ucp_atomic_cswap32(p.ab, 20, 40, at, key, &narrow), narrow);
    std::uint64_t wide = 0;
    say("add64", ucp_atomic_add64(p.ab, 5ULL << 40, at + 8, key));
    say("flush", ucp_ep_flush(p.ab));
    say("fadd64", ucp_atomic_fadd64(p.ab, 6, at + 8, key, &wide), wide);
    say("swap64", ucp_atomic_swap64(p.ab, 20, at + 8, key, &wide), wide);
    say("cswap64", ucp_atomic_cswap64(p.ab, 20, 30, at + 8, key, &wide), wide);
    say("cswap64", ucp_atomic_cswap64(p.ab, 20, 40, at + 8, key, &wide), wide);
  });
  say("the target", digest(memory.data(), 64));
}

SCENARIO(rma, one_key_serves_workers_that_are_made_later) {
  const Context target;
  Bytes own(4096);
  const Memory allocated(target, 4096);
  const Memory mapped(target, map_params(own.data(), own.size(), 0));
  const std::array<std::pair<const Memory*, Bytes>, 2> regions{
      {{&allocated, allocated.key()}, {&mapped, mapped.key()}}};
  const Context context;
  const Worker origin(context);
  for (std::size_t i = 0; i < 2; ++i) {
    const Worker worker(target);
    const Endpoint endpoint(origin, worker);
    for (const auto& [memory, packed] : regions) {
      say("put", put_and_flush(endpoint, pattern(100, i), memory->address() + 100 * i,
                               Key(endpoint, packed)));
      say("the target", digest(memory->data(), 4096));
    }
  }
}

SCENARIO(rma, a_worker_reaches_its_own_memory) {
  const Context context;
  const Worker worker(context);
  const Endpoint self(worker, worker);
  const Memory memory(context, 4096);
  say("put", put_and_flush(self, pattern(100), memory.address(), Key(self, memory.key())));
  say("the target", digest(memory.data(), 4096));
}

SCENARIO(rma, allocation_at_a_fixed_address) {
  Pair p;
  constexpr std::size_t size = 1 << 21;
  // As in OpenSHMEM, the program reserves the range, and the allocation replaces the reservation.
  void* range = mmap(nullptr, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  auto* address =
      reinterpret_cast<void*>((reinterpret_cast<std::uintptr_t>(range) + size) & ~(size - 1));
  const Memory memory(p.context_b,
                      map_params(address, size, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED));
  say("at that address", memory.data() == address, "long enough", memory.query().length >= size);
  say("put", put_and_flush(p.ab, pattern(size), memory.address(), Key(p.ab, memory.key())));
  say("the target", digest(address, size));
}

SCENARIO(rma, an_empty_mapping_has_a_key) {
  Pair p;
  for (const unsigned flags : {0U, unsigned{UCP_MEM_MAP_ALLOCATE}}) {
    const Memory memory(p.context_b, map_params(nullptr, 0, flags));
    say("address", memory.address(), "length", memory.query().length);
    say("an empty put", put_and_flush(p.ab, {}, 0, Key(p.ab, memory.key())));
  }
}

SCENARIO(rma, mem_map_checks_its_parameters) {
  const Context context;
  Bytes own(8192);
  ucp_mem_map_params_t no_length = map_params(own.data(), 8, 0);
  no_length.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS;
  for (const ucp_mem_map_params_t& params :
       {no_length, map_params(nullptr, 8, 0), map_params(own.data(), 8, UCP_MEM_MAP_FIXED),
        map_params(own.data() + 1, 8, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED)}) {
    ucp_mem_h memory = nullptr;
    say("mapped", ucp_mem_map(context, &params, &memory));
  }
  const Memory memory(context, map_params(own.data(), own.size(), UCP_MEM_MAP_NONBLOCK));
  const Memory overlapping(context, map_params(own.data() + 100, 100, 0));
  say("covers the range", memory.data() <= own.data() && memory.query().length >= own.size(),
      "type", memory.query().mem_type);
  ucp_mem_advise_params_t advice{UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                                     UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                                     UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                                 own.data(), 100, UCP_MADV_WILLNEED};
  say("advised", ucp_mem_advise(context, memory, &advice));
  advice.length = large;
  say("advised beyond the end", ucp_mem_advise(context, memory, &advice));
}

SCENARIO(rma, rkey_ptr_needs_shared_memory) {
  Pair p;
  const Memory memory(p.context_b, 8192);
  const Key key(p.ab, memory.key());
  void* pointer = nullptr;
  const ucs_status_t status = ucp_rkey_ptr(key, memory.address() + 5000, &pointer);
  say("has a pointer", status == UCS_OK);
  if (status != UCS_OK) return;
  std::memcpy(pointer, pattern(100).data(), 100);
  say("the target", digest(memory.data(), 8192));
}

SCENARIO(rma, the_first_operations_need_no_progress_from_a_peer_on_this_host) {
  Pair p;
  const Memory memory(p.context_b, 4096);
  {
    std::optional<Paused> asleep;
    if (is_over_shm()) asleep.emplace(p.b);
    say("sent", send_tag(p.ab, pattern(8), 1).wait());
    say("put", put_and_flush(p.ab, pattern(100), memory.address(), Key(p.ab, memory.key())));
    say("the target", digest(memory.data(), 4096));
  }
  Bytes got(8);
  say("received", receive_tag(p.b, got, 1).wait(), got);
}

}  // namespace
}  // namespace keel::ucp_test
