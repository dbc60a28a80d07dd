#include "io/json.h"

#include <nlohmann/json.hpp>

#include "support/outcomes.h"

namespace ferrule {
namespace {

std::string round_trip(std::string_view text, const ValueSpec& declared) {
  return format_json(value_to_json(value_from_json(parse_json(text), declared)));
}

TEST(Json, ValuesSurviveARoundTrip) {
  for (const auto& [text, declared] : std::initializer_list<std::pair<const char*, ValueSpec>>{
           {R"([[0.1,"NaN"],["-Infinity",3.0]])", {.type = DataType::kFloat32}},
           {"[18446744073709551615]", {.type = DataType::kUInt64}},
           {"[[],[]]", {.type = DataType::kInt8}},
           {"true", {.type = DataType::kBool}},
           {R"(["é",""])", {.type = DataType::kString}},
           {"null", {.is_optional = true, .type = DataType::kFloat32}},
           {"[[1],[2,3]]", {.kind = ValueKind::kSequence, .type = DataType::kInt32}},
           {R"([{"7":0.5}])",
            {.kind = ValueKind::kSequenceOfMaps, .type = DataType::kFloat32, .key_type = DataType::kInt64}},
       }) {
    EXPECT_EQ(round_trip(text, declared), text);
  }
}

TEST(Json, TakesCommentsAndAByteOrderMark) {
  EXPECT_EQ(round_trip("\xEF\xBB\xBF// ids\r\n[1.0, /* next */ \"2\"]", {.type = DataType::kInt64}), "[1,2]");
}

TEST(Json, TakesTheNonFiniteNumbersThatPythonWrites) {
  EXPECT_EQ(round_trip("[NaN, 1, -Infinity]", {.type = DataType::kFloat32}), R"(["NaN",1.0,"-Infinity"])");
  EXPECT_EQ(round_trip(R"(["a \" NaN"])", {.type = DataType::kString}), R"(["a \" NaN"])");
}

TEST(Json, SaysWhatIsWrong) {
  for (const auto& [text, message] : std::initializer_list<std::pair<std::string, const char*>>{
           {"[[1,2],[3]]", "expected an array of 2 items"},
           {"[1,[2]]", "expected a number, but found [2]"},
           {"[1.5]", "1.5 is not a value of the type int64"},
           {"[1,\n2,]", "line 2"},
           {R"({"a":1,"a":2})", "the key 'a' appears twice"},
           {std::string(100'000, '['), "nested"},
       }) {
    EXPECT_TRUE(is_refused(message, [&text = text] { round_trip(text, {.type = DataType::kInt64}); })) << message;
  }
}

}  // namespace
}  // namespace ferrule
