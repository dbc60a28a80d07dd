#include "io/npy.h"

#include "support/damage.h"
#include "support/outcomes.h"

// The Python tests exchange these files with NumPy itself.
namespace ferrule {
namespace {

using testing::ElementsAre;

NamedTensors sample_arrays() {
  return {{"numbers", Tensor::of<int16_t>({1, 3}, {1, -2, 3})},
          {"words", Tensor::of({2}, std::vector<std::string>{"größe", ""})}};
}

TEST(Npy, AnArchiveSurvivesARoundTrip) {
  const NamedTensors arrays = parse_npz(format_npz(sample_arrays()));
  ASSERT_THAT(arrays, ElementsAre(testing::Key("numbers"), testing::Key("words")));
  EXPECT_EQ(arrays[0].second.shape(), Shape({1, 3}));
  EXPECT_THAT(elements_of<int16_t>(arrays[0].second), ElementsAre(1, -2, 3));
  EXPECT_THAT(elements_of<std::string_view>(arrays[1].second), ElementsAre("größe", ""));
}

TEST(Npy, AChangedByteInAnArchiveIsNoticed) {
  std::string archive = format_npz(sample_arrays());
  archive[archive.find("False")] = 'f';
  EXPECT_TRUE(is_refused("checksum", [&] { parse_npz(archive); }));
}

TEST(Npy, DamageGivesErrors) {
  for (const auto& [name, tensor] : sample_arrays()) {
    const std::string file = format_npy(tensor);
    EXPECT_GE(count_refusals_of_damaged(file, 300, [](std::string_view bytes) { parse_npy(bytes); }), std::ssize(file));
  }
  EXPECT_GT(
      count_refusals_of_damaged(format_npz(sample_arrays()), 300, [](std::string_view bytes) { parse_npz(bytes); }),
      500);
}

TEST(Npz, AnArchiveMayBeEmpty) { EXPECT_TRUE(parse_npz(format_npz({})).empty()); }

}  // namespace
}  // namespace ferrule
