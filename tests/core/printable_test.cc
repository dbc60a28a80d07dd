#include "core/printable.h"

#include <gtest/gtest.h>

#include "ferrule/logger.h"

namespace ferrule {
namespace {

using namespace std::string_view_literals;

TEST(Printable, SpellsOutOnlyWhatIsNotText) {
  EXPECT_EQ(printable("größe \"😀\" a\\b"), "größe \"😀\" a\\b");
  EXPECT_EQ(printable("\0\t\n\r\x1B\x7F\xC2\x9B"sv), R"(\u0000\t\n\u000d\u001b\u007f\u009b)");
  EXPECT_EQ(printable("\xFF\xED\xA0\x80\xE2\x82"), R"(\xff\xed\xa0\x80\xe2\x82)");
  EXPECT_EQ(printable_lines("a\n\tb\x1B"), "a\n\tb\\u001b");
}

TEST(Printable, IsWhatALoggerWrites) {
  std::string logged;
  const Logger logger{.sink = [&](Severity, std::string_view message) { logged = message; }};
  logger.log(Severity::kError, "a\n\x1B[2J");
  EXPECT_EQ(logged, R"(a\n\u001b[2J)");
  testing::internal::CaptureStderr();
  Logger().log(Severity::kError, "\xFF\x1B");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "ferrule: error: \\xff\\u001b\n");
}

}  // namespace
}  // namespace ferrule
