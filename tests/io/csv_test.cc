#include "io/csv.h"

#include "io/encoding.h"
#include "support/damage.h"
#include "support/outcomes.h"

namespace ferrule {
namespace {

using namespace std::string_view_literals;
using testing::ElementsAre;

const Logger kSilent{.threshold = Severity::kError};

Tensor numbers_in(std::string_view text, CsvOptions options = {}) {
  options.logger = kSilent;
  return CsvTable(decode_text(text, {.logger = kSilent}), options).to_tensor(DataType::kFloat64);
}

TEST(Csv, EverySpellingGivesTheSameTable) {
  for (const std::string_view text : {
           "1.5,-2\n1234.5,4\n"sv,
           "a,b\r\n1.5,-2\r\n1234.5,4"sv,
           "\xEF\xBB\xBF\"a\",\"b\"\r\"1.5\",\"-2\"\r\"1,234.5\",\"4\"\r"sv,
           "Report of May\n\nlength;width\n1,5;-2\n1.234,5;4\n;\n"sv,
           "Report,\n,\nNA,EU\n1.5,-2\n# a \"note\n1234.5,4\n,\n"sv,
           "sep=|\n1.5|\u22122\n1 234.5|+4\n"sv,
           "# made by savetxt\n1.5e+00 -2.0e+00\n  1.2345e+03   4.0e+00 \n"sv,
           "L\xE4nge\tBreite\n1.5\t-2\t\n\n1234.5\t4\t\n"sv,
           ",a,b\n0,1.5,-2\n1,1234.5,4\n"sv,
           ",0,1\n0,1.5,-2\n1,1234.5,4\n"sv,
           ",,\n, 1.5 , -2\n,1234.5,4\n"sv,
           "\xFF\xFE"
           "1\0.\0"
           "5\0,\0-\0"
           "2\0\n\0"
           "1\0"
           "2\0"
           "3\0"
           "4\0.\0"
           "5\0,\0"
           "4\0"sv,
       }) {
    SCOPED_TRACE(text);
    const Tensor table = numbers_in(text);
    EXPECT_EQ(table.shape(), Shape({2, 2}));
    EXPECT_THAT(elements_of<double>(table), ElementsAre(1.5, -2, 1234.5, 4));
  }
}

TEST(Csv, WhatIsAmbiguousOrBrokenIsRefusedWithItsPlace) {
  for (const auto& [text, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"1,234;5\n", "line 1, column 1: the comma in '1,234' may mark decimals or thousands"},
           {"0,1,2\n5,6,7\n", "may be data, or may number the columns"},
           {"1.234;5\n", "line 1, column 1: the point in '1.234' may mark decimals or thousands"},
           {"1,5;2\n2.5;3\n", "line 2, column 1: '2.5' does not have the decimal mark ','"},
           {"1,2\n3\n", "line 2, column 2: the cell is empty"},
           {"1,2\n,\n3,4\n", "line 2, column 1: the cell is empty"},
           {"a\tb\n1\t2\n\t\n3\t4\n", "line 3, column 1: the cell is empty"},
           {"1\n\"\"\n3\n", "line 2, column 1: the cell is empty"},
           {"NA,NA\n3,4\n", "line 1, column 1: 'NA' is not a number; write nan"},
           {"a,b\n#N/A,null\n3,4\n", "line 2, column 1: '#N/A' is not a number; write nan"},
           {"1,x\n3,4\n", "line 1, column 2: 'x' is not a number"},
           {"a,b\n1,2\nTotal,3\n", "line 3, column 1: 'Total' is not a number"},
           {"1,2\n\"3,4\n", "line 2: a quotation mark is never closed"},
           {"a,b\n", "no rows of numbers"},
           {"\n\n", "no rows"},
       }) {
    EXPECT_TRUE(is_refused(message, [text = text] { numbers_in(text); })) << text;
  }
}

TEST(Csv, APointMarksDecimalsUnlessThereIsReasonToDoubt) {
  EXPECT_THAT(elements_of<double>(numbers_in("1.234,5\n")), ElementsAre(1.234, 5));
  EXPECT_THAT(elements_of<double>(numbers_in("1.234;0.5\n")), ElementsAre(1.234, 0.5));
  EXPECT_THAT(elements_of<double>(numbers_in("1.234;0,5\n")), ElementsAre(1234, 0.5));
}

TEST(Csv, OptionsSettleWhatIsAmbiguous) {
  EXPECT_THAT(elements_of<double>(numbers_in("1,234;5\n", {.decimal_mark = ','})), ElementsAre(1.234, 5));
  EXPECT_THAT(elements_of<double>(numbers_in("1,234;5\n", {.decimal_mark = '.'})), ElementsAre(1234, 5));
  EXPECT_EQ(numbers_in("0,1,2\n5,6,7\n", {.has_header = true}).dim(0), 1);
  EXPECT_EQ(numbers_in("0,1,2\n5,6,7\n", {.has_header = false}).dim(0), 2);
}

TEST(Csv, ColumnsAreFoundByName) {
  const CsvTable table("Name,Age,id\n\"Doe, \"\"J\"\"\nJr.\",41,9007199254740993\n");
  EXPECT_THAT(elements_of<int64_t>(table.to_tensor(DataType::kInt64, {{std::string("id"), std::string("age")}})),
              ElementsAre(9007199254740993, 41));
  EXPECT_THAT(elements_of<std::string_view>(table.to_tensor(DataType::kString, {{std::string("Name")}})),
              ElementsAre("Doe, \"J\"\nJr."));
  EXPECT_TRUE(
      is_refused("the first row is: Name, Age, id", [&] { table.to_tensor(DataType::kInt64, {{std::string("x")}}); }));
}

TEST(Csv, ValuesMustFitTheType) {
  EXPECT_TRUE(is_refused("2.5 is not a value of the type int64", [] { CsvTable("2.5").to_tensor(DataType::kInt64); }));
  EXPECT_TRUE(is_refused("256 is not", [] { CsvTable("256").to_tensor(DataType::kUInt8); }));
  EXPECT_TRUE(is_refused("-1 is not", [] { CsvTable("-1").to_tensor(DataType::kUInt64); }));
  EXPECT_TRUE(is_refused("70000 is not", [] { CsvTable("70000").to_tensor(DataType::kFloat16); }));
}

TEST(Csv, FloatsAreWrittenWithTheFewestDigits) {
  EXPECT_EQ(format_csv(Tensor::of<float>({2, 1, 2}, {0.1F, -3, 1e-20F, 16777216})), "0.1,-3\n1e-20,16777216\n");
}

TEST(Csv, DamageGivesErrors) {
  const auto parse = [](std::string_view text) { numbers_in(text); };
  EXPECT_GT(count_refusals_of_damaged("sep=;\n\"a\";b\r\n1,5;2\n3;\"4\"\n", 500, parse), 100);
}

}  // namespace
}  // namespace ferrule
