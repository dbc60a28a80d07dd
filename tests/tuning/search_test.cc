#include "tuning/search.h"

#include <gtest/gtest.h>

namespace ferrule::tuning {
namespace {

using enum Arithmetic;

Assignment within(double budget, size_t layers, const std::vector<Option>& options) {
  return fastest_assignment(layers, options, [&](const Assignment& assignment) {
    double total = 0;
    for (const Option& option : options)
      total += assignment[option.layer] == option.arithmetic ? option.squared_error : 0;
    return total <= budget;
  });
}

TEST(TuningSearch, SpendsTheErrorWhereItSavesMost) {
  const std::vector<Option> options{{0, kHigh, 4, 0.01}, {0, kInt8, 6, 9}, {1, kHigh, 4, 0.01}, {1, kInt8, 6, 1}};
  EXPECT_EQ(within(0, 3, options), (Assignment{kHighest, kHighest, kHighest}));
  EXPECT_EQ(within(0.5, 3, options), (Assignment{kHigh, kHigh, kHighest}));
  EXPECT_EQ(within(9.5, 3, options), (Assignment{kHigh, kInt8, kHighest}));
  EXPECT_EQ(within(10, 3, options), (Assignment{kInt8, kInt8, kHighest}));
}

TEST(TuningSearch, GoesOnPastAnOptionThatDoesNotFit) {
  EXPECT_EQ(within(2, 2, {{0, kInt8, 100, 5}, {1, kInt8, 1, 1}}), (Assignment{kHighest, kInt8}));
}

}  // namespace
}  // namespace ferrule::tuning
