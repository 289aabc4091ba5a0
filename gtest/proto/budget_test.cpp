// The pool of eager budget: it neither makes nor loses a byte.
#include "proto/eager/budget.hpp"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace keel::detail {
namespace {

constexpr std::uint64_t pool_bytes = std::uint64_t{4} << 20;

// What a peer knows, and what it has left at the receiver.
struct Spender {
  Account account;
  bool is_open = false;
  std::uint64_t credit_bytes = 0;
  std::uint64_t waiting_bytes = 0;
};

void take_a_step(BudgetPool& pool, Spender& peer, std::mt19937& chance) {
  const std::uint64_t bytes = chance() % 20000;
  const auto choice = chance() % 50;
  if (choice < 15) {
    const std::uint64_t taken = std::min(2 * bytes, peer.waiting_bytes);
    peer.waiting_bytes -= taken;
    pool.release(peer.account, taken);
  } else if (!peer.is_open) {
    if (peer.waiting_bytes > 0) return;
    pool.open(peer.account);
    peer.is_open = true;
    peer.credit_bytes = peer.account.share();
  } else if (choice < 35) {
    ASSERT_EQ(peer.account.spend(bytes), bytes <= peer.credit_bytes);
    if (bytes > peer.credit_bytes) return pool.enlarge(peer.account, bytes);
    peer.credit_bytes -= bytes;
    peer.waiting_bytes += bytes;
  } else if (choice < 40) {
    const auto kept_bytes = pool.recall(peer.account);
    const std::uint64_t given =
        peer.credit_bytes - std::min(peer.credit_bytes, kept_bytes.value_or(0));
    ASSERT_EQ(pool.return_credit(peer.account, given), kept_bytes.has_value());
    if (kept_bytes) peer.credit_bytes -= given;
  } else if (choice < 49) {
    peer.credit_bytes += peer.account.grant();
    EXPECT_EQ(peer.credit_bytes + peer.waiting_bytes, peer.account.share());
  } else {
    pool.close(peer.account);
    peer.is_open = false;
  }
}

TEST(Budget, IsConserved) {
  for (std::uint32_t seed = 1; seed <= 20; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 chance(seed);
    BudgetPool pool(pool_bytes);
    std::vector<Spender> peers(20);
    for (int step = 0; step < 5000; ++step) {
      take_a_step(pool, peers[chance() % peers.size()], chance);
      std::uint64_t lent_bytes = 0;
      for (const Spender& peer : peers) {
        lent_bytes += peer.is_open ? peer.account.share() : peer.waiting_bytes;
      }
      ASSERT_EQ(lent_bytes + pool.unshared_bytes(), pool_bytes);
      ASSERT_LE(lent_bytes, pool_bytes);
    }
  }
}

TEST(Budget, IsLeftForEachOfTenThousandPeers) {
  BudgetPool pool(std::uint64_t{256} << 20);
  std::vector<Account> accounts(10000);
  for (Account& account : accounts) pool.open(account);
  EXPECT_EQ(accounts.back().share(), 4096U);
}

TEST(Budget, GivesTheFloorEvenFromAnEmptyPool) {
  BudgetPool pool(pool_bytes);
  std::vector<Account> accounts(2000);
  for (Account& account : accounts) pool.open(account);
  EXPECT_EQ(pool.unshared_bytes(), 0U);
  EXPECT_EQ(accounts.back().share(), 4096U);
  for (Account& account : accounts) pool.close(account);
  EXPECT_EQ(pool.unshared_bytes(), pool_bytes);
}

TEST(Budget, KeepsAQuarterFromPeersThatGrow) {
  BudgetPool pool(pool_bytes);
  Account account;
  pool.open(account);
  for (int round = 0; round < 1000; ++round) pool.enlarge(account, UINT64_MAX);
  EXPECT_TRUE(pool.is_short());
  EXPECT_GE(pool.unshared_bytes(), pool_bytes / 4);
}

TEST(Budget, TakesBackNoMoreThanAPeerHas) {
  BudgetPool pool(pool_bytes);
  Account account;
  pool.open(account);
  pool.enlarge(account, pool_bytes);
  ASSERT_TRUE(pool.recall(account));
  EXPECT_FALSE(pool.recall(account));
  EXPECT_FALSE(pool.return_credit(account, account.share()));
}

TEST(Budget, GrowsOnlyWhileMessagesAreTaken) {
  BudgetPool pool(pool_bytes);
  Account account;
  pool.open(account);
  const std::uint64_t first = account.share();
  ASSERT_TRUE(account.spend(first));
  pool.enlarge(account, 1);
  EXPECT_EQ(account.share(), first);
  EXPECT_FALSE(account.grant_is_due());
  pool.release(account, first);
  EXPECT_TRUE(account.grant_is_due());
  pool.enlarge(account, 1);
  EXPECT_EQ(account.grant(), 2 * first);
}

TEST(Budget, HasACeilingWhateverAPeerAsksFor) {
  BudgetPool pool(std::uint64_t{1} << 40);
  Account account;
  pool.open(account);
  for (int round = 0; round < 100; ++round) pool.enlarge(account, UINT64_MAX);
  EXPECT_EQ(account.share(), std::uint64_t{16} << 20);
}

}  // namespace
}  // namespace keel::detail
