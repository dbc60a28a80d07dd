#include "core/os/charsets.h"

#include <gtest/gtest.h>

namespace ferrule {
namespace {

using std::string_view_literals::operator""sv;

TEST(Charsets, TheValidStartIsConvertedAndTheRestIsLeft) {
  struct Case {
    std::string encoding;
    std::string_view bytes, text, rest;
  };
  for (auto [encoding, bytes, expected, rest] : std::vector<Case>{
           {"WINDOWS-1252", "\x80\xE9", "€é", ""},
           {"cp1251", "\xE4\xE0", "да", ""},
           {"ISO-8859-7", "\xE1", "α", ""},
           {"KOI8-R", "\xC4\xC1", "да", ""},
           {"CP932", "\x93\xFA\x96", "日", "\x96"},
           {"UTF-16BE", "\0a\xD8\x3D\xDE\0"sv, "a😀", ""},
           {"UTF-16LE", "a\0\x3D\xD8"sv, "a", "\x3D\xD8"},
           {"UTF-8", "é\xFFz", "é", "\xFFz"},
       }) {
    std::string text;
    EXPECT_TRUE(os::append_as_utf8(bytes, encoding, text)) << encoding;
    EXPECT_EQ(text, expected) << encoding;
    EXPECT_EQ(bytes, rest) << encoding;
  }
}

TEST(Charsets, NoCharacterOfALongTextIsCut) {
  std::string original = "a";
  while (original.size() < 100'000) original += "é日😀";
  std::string_view bytes = original;
  std::string text;
  os::append_as_utf8(bytes, "UTF-8", text);
  EXPECT_TRUE(text == original);
  EXPECT_FALSE(os::append_as_utf8(bytes, "no such encoding", text));
}

}  // namespace
}  // namespace ferrule
