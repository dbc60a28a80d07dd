#include "io/image.h"

#include "io/exif.h"
#include "io/image_input.h"
#include "support/outcomes.h"

// The Python tests compare decoding and resizing with Pillow.
namespace ferrule {
namespace {

using namespace std::string_view_literals;
using testing::ElementsAre;

constexpr std::string_view kTwoPixels = "P6 2 1 255\n\x0A\x14\x1E\x28\x32\x3C";

std::span<const std::byte> bytes_of(std::string_view file) { return std::as_bytes(std::span(file)); }

std::string png_of_one_pixel(std::string_view chunks) {
  return std::string("\x89PNG\r\n\x1A\n\0\0\0\x0DIHDR\0\0\0\x01\0\0\0\x01\x08\0\0\0\0\x3A\x7E\x9B\x55"sv)
      .append(chunks);
}

ValueSpec input_of(DataType type, std::initializer_list<int64_t> sizes) {
  ValueSpec input{.name = "image", .type = type, .shape = std::vector<Dimension>()};
  for (const int64_t size : sizes) input.shape->push_back({size});
  return input;
}

TEST(Image, DecodesToHeightWidthAndChannels) {
  const Tensor image = decode_image(bytes_of(kTwoPixels));
  EXPECT_EQ(image.shape(), Shape({1, 2, 3}));
  EXPECT_THAT(elements_of<uint8_t>(image), ElementsAre(10, 20, 30, 40, 50, 60));
  EXPECT_THAT(elements_of<uint8_t>(decode_image(bytes_of("P5 1 1 255\n\x07"), 3)), ElementsAre(7, 7, 7));
}

TEST(Image, RefusesWhatIsNotAWholePicture) {
  for (const std::string_view file :
       {""sv, "GIF89a"sv, kTwoPixels.substr(0, kTwoPixels.size() - 1), "P5 0 0 255\n"sv}) {
    EXPECT_TRUE(is_refused("cannot decode", [&] { decode_image(bytes_of(file)); })) << file;
  }
}

TEST(Image, NumbersInACommentAreNotTheHeader) {
  EXPECT_THAT(elements_of<uint8_t>(decode_image(bytes_of("P5 # 9 9 255 \n1 1 255\n\x07"), 1)), ElementsAre(7));
  EXPECT_TRUE(is_refused("8-bit", [] { decode_image(bytes_of("P5 # 1 1 255\n1 1 65535\n\x07\x07"), 3); }));
}

TEST(Image, RefusesAHuffmanTableWithTooManyCodes) {
  const std::string file = std::string("\xFF\xD8\xFF\xC4\0\x13\0"sv) + std::string(16, '\xFF');
  EXPECT_TRUE(is_refused("Huffman", [&] { decode_image(bytes_of(file)); }));
}

TEST(Image, RefusesAJpegWithoutItsTablesOrItsPixels) {
  const std::string frame("\xFF\xD8\xFF\xC0\0\x0B\x08\0\x01\0\x01\x01\x01\x11\0"sv);
  const std::string scan("\xFF\xDA\0\x08\x01\x01\0\0\x3F\0\x7F"sv);
  EXPECT_TRUE(is_refused("table", [&] { decode_image(bytes_of(frame + scan + "\xFF\xD9")); }));
  EXPECT_TRUE(is_refused("missing SOS", [&] { decode_image(bytes_of(frame + "\xFF\xD9")); }));
}

TEST(Image, RefusesAJpegOfEndlessScans) {
  std::string file = std::string("\xFF\xD8\xFF\xDB\0\x43\0"sv) + std::string(64, '\1');
  file += "\xFF\xC2\0\x0B\x08\0\x01\0\x01\x01\x01\x11\0"sv;
  file += std::string("\xFF\xC4\0\x14\0\x01"sv) + std::string(16, '\0');
  for (int scan = 0; scan < 600; ++scan) file += "\xFF\xDA\0\x08\x01\x01\0\0\0\0\x7F"sv;
  EXPECT_TRUE(is_refused("more than 500 scans", [&] { decode_image(bytes_of(file + "\xFF\xD9")); }));
}

TEST(Image, APngMayBeginWithAnEmptyChunkOfPixels) {
  constexpr std::string_view kChunks =
      "\0\0\0\0IDAT\x35\xAF\x06\x1E"
      "\0\0\0\x0AIDAT\x78\x9C\x63\x60\x07\0\0\x09\0\x08\x20\x23\xC3\x8C"
      "\0\0\0\0IEND\xAE\x42\x60\x82"sv;
  EXPECT_THAT(elements_of<uint8_t>(decode_image(bytes_of(png_of_one_pixel(kChunks)), 1)), ElementsAre(7));
}

TEST(Image, RefusesAChunkThatIsLongerThanItsFile) {
  EXPECT_TRUE(is_refused("cut short", [] { decode_image(bytes_of(png_of_one_pixel("\x7F\xFF\xFF\xFFIDAT"))); }));
}

TEST(Image, ADamagedOrientationIsPassedOver) {
  constexpr std::string_view kTurnedAround =
      "\xFF\xD8\xFF\xE1\0\x1C"
      "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x03\0\0"sv;
  const Tensor image = Tensor::of<uint8_t>({1, 2, 1}, {1, 2});
  EXPECT_THAT(elements_of<uint8_t>(upright(image, kTurnedAround)), ElementsAre(2, 1));
  for (size_t size = 0; size + 2 < kTurnedAround.size(); ++size)
    EXPECT_THAT(elements_of<uint8_t>(upright(image, kTurnedAround.substr(0, size))), ElementsAre(1, 2)) << size;
}

TEST(Image, TheLayoutFollowsTheInput) {
  EXPECT_THAT(elements_of<uint8_t>(image_input(bytes_of(kTwoPixels), input_of(DataType::kUInt8, {-1, 3, -1, -1}))),
              ElementsAre(10, 40, 20, 50, 30, 60));
  EXPECT_THAT(elements_of<uint8_t>(image_input(bytes_of(kTwoPixels), input_of(DataType::kUInt8, {-1, -1, 3}))),
              ElementsAre(10, 20, 30, 40, 50, 60));
}

TEST(Image, IsAveragedReorderedAndNormalized) {
  const ImageOptions options{.bgr = true, .scale = 2, .mean = {10, 20, 30}, .deviation = {4}};
  const Tensor image = image_input(bytes_of(kTwoPixels), input_of(DataType::kFloat32, {1, 3, 1, 1}), options);
  EXPECT_THAT(elements_of<float>(image), ElementsAre(20, 12.5, 5));
}

TEST(Image, OptionsMustFitTheChannels) {
  const ValueSpec input = input_of(DataType::kFloat32, {1, 3, 1, 1});
  EXPECT_TRUE(is_refused("1 or 3 values", [&] { image_input(bytes_of(kTwoPixels), input, {.mean = {1, 2}}); }));
  EXPECT_TRUE(is_refused("cannot be 0", [&] { image_input(bytes_of(kTwoPixels), input, {.deviation = {0}}); }));
}

}  // namespace
}  // namespace ferrule
