// Sizes, times and lists are read as people type them, and nothing doubtful is guessed.
#include "util/units.hpp"

#include <gtest/gtest.h>

#include <map>

namespace keel::detail {
namespace {

TEST(Units, SizesTakeAnyUsualSpelling) {
  const std::map<std::string, std::uint64_t> sizes{{"0", 0},
                                                   {"4096", 4096},
                                                   {"12 bytes", 12},
                                                   {"4e6", 4'000'000},
                                                   {"4.096E+03", 4096},
                                                   {"16\tKiB", 16'384},
                                                   {"\"64k\"\r", 65'536},
                                                   {"64k", 65'536},
                                                   {"64 KiB", 65'536},
                                                   {" 64KB\n", 65'536},
                                                   {"1.5MB", 1'572'864},
                                                   {".5k", 512},
                                                   {"5G", 5ULL << 30U},
                                                   {"1TiB", 1ULL << 40U}};
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(parse_size(text), bytes) << text;
}

TEST(Units, ADoubtfulSizeIsRefused) {
  for (const char* text : {"",        " ",           "k",          "-1",    "4.096",
                           "1,5k",    "1.000",       "4.000.000",  "4,096", "1e999",
                           "\"1",     "0x10",        "nan",        "inf",   "1kk",
                           "1 2",     "16\u00a0KiB", "4\u202f096", "5s",    "99999999999999999999",
                           "9999999T"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Units, TimesTakeAnyUsualSpelling) {
  const std::map<std::string, std::int64_t> times_ns{{"0", 0},
                                                     {"7ns", 7},
                                                     {"50us", 50'000},
                                                     {"50 \u00b5s", 50'000},
                                                     {"0.1MS", 100'000},
                                                     {"1.5s", 1'500'000'000},
                                                     {"2min", 120'000'000'000},
                                                     {"1 hour", 3'600'000'000'000}};
  for (const auto& [text, time_ns] : times_ns) {
    EXPECT_EQ(parse_duration(text), Duration(time_ns)) << text;
  }
}

TEST(Units, ATimeNeedsItsUnit) {
  for (const char* text : {"", "10", "s", "-1s", "1k", "1s 2ms", "infs", "9999999999h"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

TEST(Units, WhatIsWrittenReadsBackTheSame) {
  for (const char* text : {"0", "1000", "64KiB", "1536KiB", "3GiB", "1TiB"}) {
    EXPECT_EQ(format_size(parse_size(text).value_or(1)), text);
  }
  for (const char* text : {"0", "7ns", "50us", "1500ms", "90s", "2min", "1000h"}) {
    EXPECT_EQ(format_duration(parse_duration(text).value_or(Duration(1))), text);
  }
}

TEST(Units, ListsSplitAtAnySeparatorAndHaveNoEmptyWords) {
  EXPECT_EQ(split_list(" a,b;; C\td,"), (std::vector<std::string>{"a", "b", "C", "d"}));
  EXPECT_TRUE(split_list(" , ").empty());
}

}  // namespace
}  // namespace keel::detail
