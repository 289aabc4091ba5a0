// Machine files, as `gaspi_run --list` reads them.
#include "gaspi/ranks.hpp"
#include "gaspi/script.hpp"

namespace keel::test {
namespace {

using namespace std::string_literals;

class GaspiMachineFile : public GaspiScript {
 protected:
  std::string list(const std::string& text, int status = 0) {
    write("hosts", text);
    return run(R"("$RUN" -m hosts --list)", status);
  }

  void expect_refusal(const std::string& text, const std::string& cause) {
    const std::string output = list(text, 2);
    EXPECT_EQ(count_in(output, cause), 1) << output;
  }

  static std::string utf16(std::u16string_view text, bool is_big_endian) {
    std::string bytes;
    for (const char16_t unit : text) {
      bytes += static_cast<char>(is_big_endian ? unit >> 8 : unit);
      bytes += static_cast<char>(is_big_endian ? unit : unit >> 8);
    }
    return bytes;
  }
};

TEST_F(GaspiMachineFile, ItIsReadAsEditorsSaveIt) {
  const std::u16string_view wide = u"\ufeffa:2 # B\u00fcro \U0001f5a5\r\nb";
  for (const std::string& text :
       {"a\na\nb\n"s, "a\r\na\r\nb"s, "a\ra\rb\r"s, "a slots=2\r\nb\r\n\x1a"s,
        "\xef\xbb\xbf# rack 1\n\n  a:2 \n\xef\xbb\xbf\tb # spare\n\n"s, "a:2 # B\xfcro\nb"s,
        utf16(wide, false), utf16(wide, true)}) {
    EXPECT_EQ(list(text), "0 a\n1 a\n2 b\n");
  }
  EXPECT_EQ(run(R"("$RUN" -m hosts -n 2 --list)"), "0 a\n1 a\n");
  EXPECT_EQ(count_in(run(R"("$RUN" -m hosts -n 4 --list)", 2), "from 1 to 3"), 1);
  EXPECT_EQ(list("me@a:1\nfd00::1:4\nme@fe80::1%eth0 slots=1"),
            "0 me@a\n1 fd00::1:4\n2 me@fe80::1%eth0\n");
}

TEST_F(GaspiMachineFile, ALineThatCouldMeanTwoThingsIsRefusedByItsNumber) {
  for (const std::string line : {"a b", "a,b", "a:0", "a:x", "a:", "a:99999", "-oOption", "a:4 b",
                                 "a:4:2", "n1::4", "a:4:2 slots=1", "a slots=2 b", "a slots="}) {
    expect_refusal("a\r\n" + line, "hosts:2: cannot read '" + line + "'; a line is HOST");
  }
  expect_refusal("n1:4 slots=2", "hosts:1: cannot read 'n1:4 slots=2'; it gives two counts");
}

TEST_F(GaspiMachineFile, TextThatIsNotAsciiIsRefusedWithItsCause) {
  const std::string cause = "'; it has a character that is not ASCII, such as a no-break space";
  expect_refusal("a\xc2\xa0slots=2", "hosts:1: cannot read 'a??slots=2" + cause);
  expect_refusal(utf16(u"\ufeffa\nn\u0161", false), "hosts:2: cannot read 'n??" + cause);
  expect_refusal(utf16(u"a\n", false), "UTF-16 with a byte-order mark");
  expect_refusal(utf16(u"\ufeffa", true) + 'b', "is not valid UTF-16 at byte 4");
}

TEST_F(GaspiMachineFile, ItsSizeHasALimit) {
  const std::string largest = "a #" + std::string((16 << 20) - 3, 'x');
  EXPECT_EQ(list(largest), "0 a\n");
  expect_refusal(largest + 'x', "hosts is larger than the limit of 16 MiB");
  expect_refusal(std::string(2000, 'a'), "longer than the limit of 1024 bytes");
  EXPECT_EQ(count_in(run(R"("$RUN" -m /dev/zero --list)", 2), "the limit of 16 MiB"), 1);
  EXPECT_EQ(count_in(run(R"("$RUN" -m . --list)", 2), "cannot read .: Is a directory"), 1);
}

}  // namespace
}  // namespace keel::test
