#include "graph/dim.h"

#include <gtest/gtest.h>

#include "ferrule/error.h"

namespace ferrule {
namespace {

TEST(Dim, ProductsOfSymbolsDivideExactly) {
  const Dim batch = Dim::of_symbol(1);
  const Dim length = Dim::of_symbol(2);
  EXPECT_EQ(batch * length * 384 / (length * batch * 32), 12);
  EXPECT_EQ(batch * length / batch, length);
  EXPECT_EQ(batch + batch, batch * 2);
  EXPECT_EQ(batch - batch, 0);
}

TEST(Dim, WhatHasNoClosedFormIsUnknown) {
  const Dim batch = Dim::of_symbol(1);
  EXPECT_TRUE((batch + 1).is_unknown());
  EXPECT_TRUE((batch / 2).is_unknown());
  EXPECT_TRUE((batch / Dim::of_symbol(2)).is_unknown());
  EXPECT_TRUE((batch * batch * batch * batch * batch).is_unknown());
}

TEST(Dim, UnknownSizesAreNeitherEqualNorDifferent) {
  EXPECT_FALSE(Dim() == Dim());
  EXPECT_FALSE(differs(Dim(), 3));
  EXPECT_FALSE(differs(Dim::of_symbol(1), 3));
  EXPECT_TRUE(differs(Dim(2), 3));
}

TEST(Dim, OverflowIsAnError) {
  EXPECT_THROW(Dim(INT64_MAX) * 2, Error);
  EXPECT_THROW(Dim(INT64_MIN) / -1, Error);
  EXPECT_THROW(Dim(1) / 0, Error);
}

}  // namespace
}  // namespace ferrule
