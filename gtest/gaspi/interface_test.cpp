// The headers and the library's symbols, as compilers and linkers see them.
#include <GASPI_Threads.h>
#include <PGASPI.h>
#include <dlfcn.h>

#include <set>

#include "gaspi/ranks.hpp"
#include "gaspi/script.hpp"

namespace keel::test {
namespace {

TEST_F(GaspiScriptHeavy, EachHeaderCompilesAloneAsC99AndCpp) {
  if (lacks("clang")) GTEST_SKIP() << "it needs Clang";
  EXPECT_EQ(run(R"(
    for compiler in cc 'clang -Wdocumentation'; do
      for language in 'c -std=c99' 'c++ -std=c++98' 'c++ -std=c++20'; do
        $compiler -x $language -Wall -Wextra -Wpedantic -Werror -fsyntax-only "$SOURCE"/include/gaspi/*.h
      done
    done)"),
            "");
}

TEST_F(GaspiScriptHeavy, TheLibraryExportsWhatItsHeadersDeclareAndNothingElse) {
  EXPECT_EQ(run(R"(
    # An absolute symbol is the name of a version, which only some linkers list.
    nm -D --defined-only "$LIBRARY" | awk '$2 != "A" { sub(/@.*/, ""); print $2, $3 }' | sort > exported
    names() { cc -E -P "$SOURCE/include/gaspi/$1" | grep -oE '\bgaspi_\w+\(' | tr -d '('; }
    { names GASPI_Ext.h | sed 's/.*/W &\nT p&/'; names GASPI_Threads.h | sed -n 's/^gaspi_threads/T &/p'; } |
      sort | diff - exported
    grep -c ' gaspi_write$' exported)"),
            "1\n");
}

TEST_P(Gaspi, ATeamOfThreadsSharesARankAndItsCounters) {
  if (!on_ranks(2)) return;
  static gaspi_int helper_number = 0;
  gaspi_int own_number = 9;
  EXPECT_OK(gaspi_threads_init_user(2));
  EXPECT_OK(gaspi_threads_register(&own_number));
  const auto help = [](void*) -> void* {
    EXPECT_OK(gaspi_threads_register(&helper_number));
    EXPECT_OK(gaspi_threads_sync_all(GASPI_GROUP_ALL, GASPI_BLOCK));
    return nullptr;
  };
  EXPECT_OK(gaspi_threads_run(help, nullptr));
  EXPECT_OK(gaspi_threads_sync_all(GASPI_GROUP_ALL, GASPI_BLOCK));
  EXPECT_EQ(own_number, 0);
  EXPECT_EQ(helper_number, 1);
  EXPECT_OK(gaspi_threads_term());

  gaspi_number_t count = 0;
  unsigned long value = 1;
  EXPECT_OK(pgaspi_statistic_counter_max(&count));
  EXPECT_OK(gaspi_statistic_counter_reset(0));
  EXPECT_OK(gaspi_statistic_counter_get(0, 0, &value));
  EXPECT_EQ(value, 0);
  EXPECT_EQ(gaspi_statistic_counter_get(count, 0, &value), GASPI_ERR_INV_NUM);
}

TEST_P(Gaspi, TheNetworkIsEthernetUnlessVerbsAreUsed) {
  if (!on_ranks(1)) return;
  gaspi_network_t network{};
  gaspi_config_t config{};
  EXPECT_OK(gaspi_network_type(&network));
  EXPECT_OK(gaspi_config_get(&config));
  EXPECT_EQ(network == GASPI_ETHERNET, GetParam() != "ib");
  EXPECT_EQ(config.network, network);
}

TEST(IbGaspi, TheNetworkIsThatOfTheDevice) {
  if (dlsym(RTLD_DEFAULT, "verbs_model_control") == nullptr)
    GTEST_SKIP() << "this needs the model of a device";
  gaspi_network_t network{};
  EXPECT_OK(gaspi_network_type(&network));
  EXPECT_EQ(network, GASPI_IB);
}

TEST(GaspiErrors, EachCodeHasATextOfItsOwn) {
  std::set<std::string> texts{"not a GASPI return code"};
  for (int number = GASPI_ERROR; number <= GASPI_ERR_MEMALLOC; ++number) {
    const auto code = static_cast<gaspi_return_t>(number);
    gaspi_string_t copy = nullptr;
    ASSERT_EQ(gaspi_print_error(code, &copy), GASPI_SUCCESS);
    EXPECT_STREQ(copy, gaspi_error_str(code));
    EXPECT_TRUE(texts.insert(copy).second) << copy;
    std::free(copy);
  }
  EXPECT_STREQ(gaspi_error_str(GASPI_SUCCESS), "success");
  EXPECT_STREQ(gaspi_error_str(GASPI_QUEUE_FULL), "the queue is full; call gaspi_wait");
  EXPECT_STREQ(gaspi_error_str(static_cast<gaspi_return_t>(-2)), "not a GASPI return code");
  EXPECT_EQ(gaspi_print_error(GASPI_ERROR, nullptr), GASPI_ERR_NULLPTR);
}

}  // namespace
}  // namespace keel::test
