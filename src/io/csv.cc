#include "io/csv.h"

#include <re2/re2.h>

#include <algorithm>
#include <numeric>

#include "core/check.h"
#include "io/numbers.h"
#include "io/text.h"

namespace ferrule {
namespace {

using Row = CsvTable::Row;

/// Splits text into rows of cells, by RFC 4180. As a delimiter, a space stands for any run of spaces.
class Splitter {
 public:
  Splitter(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  std::vector<Row> rows(size_t most = SIZE_MAX) {
    std::vector<Row> result;
    for (; !rest_.empty() && result.size() < most; ++line_) {
      Row row{line_, {}};
      if (rest_.starts_with("# ")) take_until("\n");
      do {
        row.cells.push_back(cell());
      } while (take(delimiter_));
      take('\n');
      while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
      if (!row.cells.empty()) result.push_back(std::move(row));
    }
    return result;
  }

  /// The line of a quotation mark that was never closed.
  std::optional<size_t> open_quote() const { return open_quote_; }

 private:
  bool take(char expected) {
    const bool found = rest_.starts_with(expected);
    if (found) rest_.remove_prefix(1);
    return found;
  }

  std::string_view take_until(std::string_view stops) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(stops));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string cell() {
    while (take(' ')) {
    }
    std::string text;
    if (take('"')) {
      const size_t first_line = line_;
      for (bool is_open = true; is_open;) {
        text += take_until("\"");
        if (!take('"')) open_quote_ = first_line;
        is_open = take('"');
        if (is_open) text += '"';
      }
      line_ += std::ranges::count(text, '\n');
    }
    return text.append(trimmed(take_until(std::string{delimiter_, '\n'})));
  }

  std::string_view rest_;
  char delimiter_;
  size_t line_ = 1;
  std::optional<size_t> open_quote_;
};

/// A number in the spelling of a country whose decimal mark is `mark`. Groups of digits must be whole thousands.
std::optional<Number> parse_cell(std::string_view cell, char mark) {
  std::string text(trimmed(cell));
  if (const auto plain = parse_number(text); plain && (mark == '.' || text.find('.') == std::string::npos))
    return plain;
  constexpr std::string_view kMinusSign = "\u2212";
  if (text.starts_with(kMinusSign)) text.replace(0, kMinusSign.size(), "-");
  static const RE2& grouped_with_point = *new RE2(R"([-+]?[1-9]\d{0,2}([, '\x{A0}\x{202F}\x{2019}]\d{3})+(\.\d*)?)");
  static const RE2& grouped_with_comma = *new RE2(R"([-+]?[1-9]\d{0,2}([. '\x{A0}\x{202F}\x{2019}]\d{3})+(,\d*)?)");
  if (RE2::FullMatch(text, mark == '.' ? grouped_with_point : grouped_with_comma)) {
    std::erase_if(text, [&](char letter) { return letter != mark && letter != '-' && (letter < '0' || letter > '9'); });
  }
  if (text.find(mark == '.' ? ',' : '.') != std::string::npos) return std::nullopt;
  std::ranges::replace(text, ',', '.');
  return parse_number(text);
}

bool is_number(std::string_view cell) { return parse_cell(cell, '.') || parse_cell(cell, ','); }

bool is_word(std::string_view cell) {
  static const RE2& letter = *new RE2(R"(\pL)");
  return cell.empty() || (!is_number(cell) && RE2::PartialMatch(std::string(cell), letter));
}

// The comma comes late, since it is also a decimal mark. Spaces divide only numbers.
char find_delimiter(std::string_view text) {
  constexpr size_t kSampleRows = 64;
  for (const char candidate : {'\t', ';', '|', ',', ' '}) {
    const std::vector<Row> rows = Splitter(text, candidate).rows(kSampleRows);
    const auto is_split = [&](const Row& row) {
      return row.cells.size() > 1 && (candidate != ' ' || std::ranges::all_of(row.cells, is_number));
    };
    const size_t split = std::ranges::count_if(rows, is_split);
    if (split > 0 && (2 * split >= rows.size() || is_split(rows.back()))) return candidate;
  }
  return ',';
}

// What pandas writes above columns that have no names.
bool counts_from_zero(std::span<const std::string> cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i)) return false;
  }
  return true;
}

std::optional<size_t> column_named(const Row& header, std::string_view name) {
  auto found = std::ranges::find(header.cells, name);
  if (found == header.cells.end()) found = std::ranges::find(header.cells, lowercase(name), lowercase);
  return found == header.cells.end() ? std::nullopt : std::optional<size_t>(found - header.cells.begin());
}

Number read_number(std::string_view cell, const CsvOptions& options) {
  check(!cell.empty(), "the cell is empty; write nan for a value that is missing");
  const std::optional<char> mark = options.decimal_mark;
  const std::optional<Number> number = parse_cell(cell, mark.value_or('.'));
  if (const size_t at = cell.find_first_of(".,"); number && !mark && at != std::string_view::npos) {
    fail(ErrorCode::kInvalidArgument, "the {} in '{}' may mark decimals or thousands; {}",
         cell[at] == '.' ? "point" : "comma", cell, options.remedies.for_decimal_mark);
  }
  if (!number && mark) check(!is_number(cell), "'{}' does not have the decimal mark '{}'", cell, std::string{*mark});
  if (!number) fail(ErrorCode::kInvalidArgument, "'{}' is not a number; {}", cell, options.remedies.for_words);
  return *number;
}

std::string quoted(std::string_view text) {
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

}  // namespace

CsvTable::CsvTable(std::string_view bytes, CsvOptions options) : options_(options) {
  std::string text = decode_text(bytes);
  // Excel names the delimiter in a first line such as "sep=;".
  constexpr std::string_view kHint = "sep=";
  const bool has_hint = text.starts_with(kHint) && text.find('\n') == kHint.size() + 1;
  const char delimiter = has_hint ? text[kHint.size()] : find_delimiter(text);
  if (has_hint) text.erase(0, kHint.size() + 1);
  Splitter splitter(text, delimiter);
  rows_ = splitter.rows();
  check(!splitter.open_quote(), "line {}: a quotation mark is never closed", splitter.open_quote().value_or(0));
  check(!rows_.empty(), "it has no rows");
  if (!options_.decimal_mark) options_.decimal_mark = find_decimal_mark(delimiter);
}

// The first number that can be read in only one way decides. Failing that, 1.234 has a decimal point, except among
// semicolons, which the countries write where it groups thousands.
std::optional<char> CsvTable::find_decimal_mark(char delimiter) const {
  bool is_in_doubt = delimiter == ';';
  for (const Row& row : rows_) {
    for (const std::string& cell : row.cells) {
      if (cell.find_first_of(".,") == std::string::npos) continue;
      const bool with_point = parse_cell(cell, '.').has_value();
      if (with_point != parse_cell(cell, ',').has_value()) return with_point ? '.' : ',';
      is_in_doubt |= with_point && cell.find(',') != std::string::npos;
    }
  }
  return is_in_doubt ? std::nullopt : std::optional('.');
}

const Row* CsvTable::find_header(std::span<const std::string> names) const {
  const auto found = std::ranges::find_if(rows_, [&](const Row& row) {
    return std::ranges::all_of(names, [&](const std::string& name) { return column_named(row, name).has_value(); });
  });
  return found == rows_.end() || options_.has_header == false ? nullptr : &*found;
}

CsvTable::Selection CsvTable::select_named(std::span<const std::string> names) const {
  const Row* header = find_header(names);
  if (header == nullptr) {
    fail(ErrorCode::kInvalidArgument, "no row names the columns {}; the first row is: {}", join(names, ", "),
         join(rows_[0].cells, ", "));
  }
  Selection selection{std::span(rows_).subspan(header - rows_.data() + 1), {}};
  for (const std::string& name : names) selection.columns.push_back(*column_named(*header, name));
  for (const Row& row : selection.rows) {
    check(row.cells.size() <= header->cells.size(), "line {} has {} cells, but the header has {}", row.line,
          row.cells.size(), header->cells.size());
  }
  return selection;
}

size_t CsvTable::count_rows_above_numbers() const {
  const std::vector<std::string>& first = rows_[0].cells;
  const bool has_index = first[0].empty();
  if (rows_.size() > 1 && first.size() > 2 && counts_from_zero(std::span(first).subspan(has_index ? 1 : 0))) {
    check(has_index, "line {} may be data, or may number the columns; {}", rows_[0].line, options_.remedies.for_header);
    return 1;
  }
  const auto data =
      std::ranges::find_if(rows_, [](const Row& row) { return !std::ranges::all_of(row.cells, is_word); });
  return data - rows_.begin();
}

CsvTable::Selection CsvTable::select_all(DataType type) const {
  size_t above = options_.has_header.value_or(false) ? 1 : 0;
  if (!options_.has_header && type != DataType::kString) above = count_rows_above_numbers();
  const std::span<const Row> rows = std::span(rows_).subspan(above);
  size_t width = 0;
  size_t first = SIZE_MAX;
  for (const Row& row : rows) {
    width = std::max(width, row.cells.size());
    first = std::min<size_t>(first, std::ranges::find_if_not(row.cells, &std::string::empty) - row.cells.begin());
  }
  if (above > 0 && !rows.empty()) {
    const std::vector<std::string>& header = rows_[above - 1].cells;
    // pandas writes its index as a first column without a name.
    if (first == 0 && header[0].empty() && header.size() == width) first = 1;
    width = std::max(width, header.size());
  }
  // One row that is too long is at fault, and not all the others for being shorter.
  const auto is_widest = [&](const Row& row) { return row.cells.size() == width; };
  if (rows.size() > 2 && std::ranges::count_if(std::span(rows_).subspan(above > 0 ? above - 1 : 0), is_widest) == 1) {
    const auto widest = std::ranges::find_if(rows, is_widest);
    if (widest != rows.end() && type != DataType::kString)
      fail(ErrorCode::kInvalidArgument, "line {} has {} cells, which is more than any other", widest->line, width);
  }
  Selection selection{rows, std::vector<size_t>(width - std::min(first, width))};
  std::iota(selection.columns.begin(), selection.columns.end(), first);
  return selection;
}

Tensor CsvTable::to_tensor(DataType type, std::span<const std::string> names) const {
  const auto [rows, columns] = names.empty() ? select_all(type) : select_named(names);
  check(!rows.empty(), "it has no rows of {}", type == DataType::kString ? "data" : "numbers");
  Tensor tensor = Tensor::empty(type, {std::ssize(rows), std::ssize(columns)});
  int64_t index = 0;
  for (const Row& row : rows) {
    for (const size_t column : columns) {
      const std::string_view cell = column < row.cells.size() ? std::string_view(row.cells[column]) : "";
      try {
        type == DataType::kString ? tensor.set_string(index++, cell)
                                  : store_number(tensor, index++, read_number(cell, options_));
      } catch (...) {
        rethrow_with_context(format_text("line {}, column {}", row.line, column + 1));
      }
    }
  }
  return tensor;
}

std::string format_csv(const Tensor& tensor) {
  const Tensor flat = real_parts(tensor);
  const int64_t columns = flat.rank() == 0 || flat.size() == 0 ? 1 : flat.size() / flat.dim(0);
  std::string text;
  for (int64_t i = 0; i < flat.size(); ++i) {
    const std::string cell = element_text(flat, i);
    text += flat.type() == DataType::kString ? quoted(std::string_view(cell)) : cell;
    text += (i + 1) % columns == 0 ? '\n' : ',';
  }
  return text;
}

}  // namespace ferrule
