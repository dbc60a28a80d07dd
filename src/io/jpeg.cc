// JPEG, through libjpeg-turbo. Its default settings give the pixels that Pillow and OpenCV give.
#include <array>
#include <csetjmp>
#include <cstdio>

// clang-format off: jpeglib.h needs <cstdio>, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/check.h"
#include "core/limits.h"
#include "io/image_formats.h"

namespace ferrule {
namespace {

// Each scan of a progressive file is a pass over the whole picture, and takes only a few bytes. Encoders write about
// ten.
constexpr int kMostScans = 500;

class JpegReader {
 public:
  JpegReader() {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = escape;
    // Viewers pass over what else libjpeg warns of, such as stray bytes between segments.
    errors_.emit_message = [](j_common_ptr common, int) {
      if (common->err->msg_code == JWRN_JPEG_EOF) escape(common);
    };
    progress_.progress_monitor = [](j_common_ptr common) {
      if (of(common).info.input_scan_number > kMostScans) escape(common);
    };
    call([&] { jpeg_create_decompress(&info); });
    info.progress = &progress_;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info); }

  /// The library leaves by a long jump on an error, so `function` must own nothing that has a destructor.
  template <class Function>
  void call(Function function) {
    if (setjmp(escape_) == 0) return function();
    check(info.input_scan_number <= kMostScans, "it has more than {} scans", kMostScans);
    check(errors_.msg_code != JWRN_JPEG_EOF, "the file is cut short");
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info), message.data());
    fail(ErrorCode::kInvalidArgument, "{}", message.data());
  }

  jpeg_decompress_struct info{};

 private:
  static JpegReader& of(j_common_ptr common) { return *static_cast<JpegReader*>(common->client_data); }
  [[noreturn]] static void escape(j_common_ptr common) { std::longjmp(of(common).escape_, 1); }

  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

// Files store each ink inverted, as Photoshop does.
void turn_inks_into_rgba(std::span<uint8_t> samples) {
  for (size_t pixel = 0; pixel < samples.size(); pixel += 4) {
    uint8_t& black = samples[pixel + 3];
    for (uint8_t& ink : samples.subspan(pixel, 3)) ink = (ink * black + UINT8_MAX / 2) / UINT8_MAX;
    black = UINT8_MAX;
  }
}

}  // namespace

Tensor decode_jpeg(std::string_view file, const Limits& limits) {
  JpegReader reader;
  jpeg_decompress_struct& info = reader.info;
  reader.call([&] {
    jpeg_mem_src(&info, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_read_header(&info, TRUE);
  });
  check(info.out_color_space != JCS_UNKNOWN, "it has {} components, of unknown colours", info.num_components);
  const Shape shape{info.image_height, info.image_width, info.num_components};
  require_within(limits, DataType::kUInt8, shape);
  Tensor image = Tensor::empty(DataType::kUInt8, shape);
  const std::span<uint8_t> samples = image.mutable_values<uint8_t>();
  reader.call([&] {
    jpeg_start_decompress(&info);
    while (info.output_scanline < info.output_height) {
      uint8_t* row = &samples[info.output_scanline * shape[1] * shape[2]];
      jpeg_read_scanlines(&info, &row, 1);
    }
  });
  if (info.out_color_space == JCS_CMYK) turn_inks_into_rgba(samples);
  return image;
}

}  // namespace ferrule
