#include <algorithm>
#include <cmath>
#include <utility>

#include "core/check.h"
#include "core/convert.h"
#include "core/data_type.h"
#include "core/os/files.h"
#include "core/os/paths.h"
#include "ferrule/data.h"
#include "io/csv.h"
#include "io/encoding.h"
#include "io/gzip.h"
#include "io/idx.h"

namespace ferrule::data {
namespace {

constexpr float kBrightest = 255;

template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse) {
  std::string bytes = read_file(path);
  try {
    return parse(gunzipped(std::move(bytes)));
  } catch (...) {
    rethrow_with_context(format_text("cannot read '{}'", path_text(path)));
  }
}

void scale_bytes(Tensor& pixels) {
  for (float& pixel : pixels.mutable_values<float>()) pixel /= kBrightest;
}

class CsvImages {
 public:
  /// Adds the rows of a table from `first` on.
  void add(const CsvTable& table, int64_t first) {
    const Tensor cells = table.to_tensor(DataType::kFloat32);
    const int64_t width = cells.dim(1);
    if (side_ == 0) side_ = std::llround(std::sqrt(width - 1));
    check(side_ > 0 && side_ * side_ == width - 1, "line {}: {} columns are not a label and a square image",
          table.line_of(cells.dim(0) - 1), width);
    const bool is_label_last = has_label_last(table, cells);
    for (int64_t row = first; row < cells.dim(0); ++row) {
      const std::span values = cells.values<float>().subspan(row * width, width);
      const std::span pixels = is_label_last ? values.first(width - 1) : values.subspan(1);
      const float label = is_label_last ? values.back() : values.front();
      if (!(label >= 0 && label < 0x1p24F && label == std::trunc(label)))
        fail(ErrorCode::kInvalidArgument, "line {}: the label {} is not the number of a class", table.line_of(row),
             label);
      const auto wrong =
          std::ranges::find_if_not(pixels, [](float pixel) { return pixel >= 0 && pixel <= kBrightest; });
      if (wrong != pixels.end())
        fail(ErrorCode::kInvalidArgument, "line {}: the pixel {} is not from 0 to 255", table.line_of(row), *wrong);
      labels_.push_back(static_cast<int64_t>(label));
      pixels_.insert(pixels_.end(), pixels.begin(), pixels.end());
    }
  }

  int64_t size() const { return std::ssize(labels_); }

  Images finish() const {
    Images images{Tensor::of({size(), 1, side_, side_}, pixels_), Tensor::of({size()}, labels_)};
    if (std::ranges::max(pixels_) > 1) scale_bytes(images.pixels);
    return images;
  }

 private:
  static bool has_label_last(const CsvTable& table, const Tensor& cells) {
    const std::string name = "label";
    if (!table.has_column(name)) return false;
    const Tensor named = table.to_tensor(DataType::kFloat32, {&name, 1});
    const auto is_column = [&](int64_t column) {
      int64_t row = 0;
      return named.size() == cells.dim(0) && std::ranges::all_of(named.values<float>(), [&](float label) {
               return !std::islessgreater(label, cells.values<float>()[row++ * cells.dim(1) + column]);
             });
    };
    check(is_column(0) || is_column(cells.dim(1) - 1), "the column 'label' must be the first or the last");
    return !is_column(0);
  }

  int64_t side_ = 0;
  std::vector<float> pixels_;
  std::vector<int64_t> labels_;
};

// A table takes many times the memory of its text, so a large file is read in pieces. Each is put after the first
// lines, which settle the header and the delimiter.
Images parse_csv(std::string bytes, std::optional<bool> has_header) {
  constexpr size_t kFirstLines = 128;
  constexpr size_t kLinesPerPiece = 4096;
  // Only numbers are read, so it does no harm if the encoding of the header is guessed.
  const Logger silent{.threshold = Severity::kError};
  const std::string text = decode_text(std::exchange(bytes, {}), {.logger = silent});
  std::string_view rest = text;
  size_t lines_taken = 0;
  // A piece ends in a row of numbers, since empty rows at the end of a table are dropped.
  const auto take_lines = [&](size_t count) {
    const char* const start = rest.data();
    for (size_t rows = 0; rows < count && !rest.empty(); ++lines_taken) {
      const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
      rest.remove_prefix(line.size());
      if (!line.starts_with("# ") && line.find_first_of("0123456789") != std::string_view::npos) ++rows;
    }
    return std::string(start, rest.data());
  };
  const std::string head = take_lines(kFirstLines);
  CsvOptions options{.has_header = has_header, .logger = silent, .line_before_cut = lines_taken};
  CsvImages images;
  images.add(CsvTable(head, options), 0);
  for (const int64_t rows_of_head = images.size(); !rest.empty();) {
    options.lines_cut = lines_taken - options.line_before_cut;
    images.add(CsvTable(head + take_lines(kLinesPerPiece), options), rows_of_head);
  }
  return images.finish();
}

}  // namespace

Images read_idx(const std::filesystem::path& images, const std::filesystem::path& labels) {
  const Tensor pixels = parse_file(images, parse_idx);
  const Tensor classes = parse_file(labels, parse_idx);
  check(pixels.rank() == 3 && classes.rank() == 1 && is_integer(classes.type()) && pixels.dim(0) == classes.size(),
        "expected images and a whole number for each, but '{}' holds {}{} and '{}' holds {}{}", path_text(images),
        pixels.type(), pixels.shape(), path_text(labels), classes.type(), classes.shape());
  Images result{converted(pixels, DataType::kFloat32).reshaped({pixels.dim(0), 1, pixels.dim(1), pixels.dim(2)}),
                converted(classes, DataType::kInt64)};
  if (is_integer(pixels.type())) scale_bytes(result.pixels);
  return result;
}

Images read_csv(const std::filesystem::path& path, std::optional<bool> has_header) {
  return parse_file(path, [&](std::string bytes) { return parse_csv(std::move(bytes), has_header); });
}

}  // namespace ferrule::data
