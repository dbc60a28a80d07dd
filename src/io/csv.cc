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

// The delimiter and the header show within so many.
constexpr size_t kSampleRows = 64;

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

// What R, pandas, databases and spreadsheets write for a value that is missing.
bool marks_missing_value(const std::string& cell) {
  static const RE2& marker = *new RE2(R"((?i)|n[./]?a\.?|<na>|nat|null|none|nil|missing|\\n|#[a-z/0]+[!?]|#n/a)");
  return RE2::FullMatch(cell, marker);
}

bool is_header_or_title(const Row& row) {
  return std::ranges::all_of(row.cells, is_word) && !std::ranges::all_of(row.cells, marks_missing_value);
}

bool is_empty(const Row& row) { return row.cells.empty(); }

// The comma comes late, since it is also a decimal mark. Spaces divide only numbers.
char find_delimiter(std::string_view text, bool has_comments) {
  for (const char candidate : {'\t', ';', '|', ',', ' '}) {
    std::vector<Row> rows = CsvSplitter(text, {candidate, has_comments}).rows(kSampleRows);
    std::erase_if(rows, is_empty);
    const auto is_split = [&](const Row& row) {
      return row.cells.size() > 1 && (candidate != ' ' || std::ranges::all_of(row.cells, is_number));
    };
    const size_t split = std::ranges::count_if(rows, is_split);
    if (split > 0 && (2 * split >= rows.size() || is_split(rows.back()))) return candidate;
  }
  return ',';
}

// Whether text in which each sample is one string has columns all the same. A single row must be one of single words.
bool has_columns(std::string_view text, char delimiter) {
  CsvSplitter splitter(text, {delimiter, /*has_comments=*/false});
  const std::vector<Row> rows = splitter.rows();
  const auto has_space = [](const std::string& cell) { return cell.find(' ') != std::string::npos; };
  return splitter.is_tightly_delimited() && (rows.size() != 1 || std::ranges::none_of(rows[0].cells, has_space));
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
  if (!number) {
    fail(ErrorCode::kInvalidArgument, "'{}' is not a number; {}", cell,
         marks_missing_value(std::string(cell)) ? "write nan for a value that is missing" : options.remedies.for_words);
  }
  return *number;
}

std::string quoted(std::string_view text) {
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

}  // namespace

CsvTable::CsvTable(std::string_view text, CsvOptions options) : options_(std::move(options)) {
  const bool has_comments = options_.content == CsvContent::kNumbers;
  // Excel names the delimiter in a first line such as "sep=;".
  constexpr std::string_view kHint = "sep=";
  const bool has_hint = text.starts_with(kHint) && text.find('\n') == kHint.size() + 1;
  const char delimiter = has_hint ? text[kHint.size()] : find_delimiter(text, has_comments);
  if (has_hint) text.remove_prefix(kHint.size() + 1);
  const bool is_plain = options_.content == CsvContent::kPlainLines;
  const bool is_by_line = is_plain || (options_.content == CsvContent::kSentences && !has_columns(text, delimiter));
  CsvSplitter splitter(text, {is_by_line ? '\n' : delimiter, has_comments,
                              /*has_quotes=*/!is_plain});
  rows_ = splitter.rows();
  const auto in_file = [&](size_t line) { return line > options_.line_before_cut ? line + options_.lines_cut : line; };
  for (Row& row : rows_) row.line = in_file(row.line);
  check(is_by_line || !splitter.open_quote(), "line {}: a quotation mark is never closed",
        in_file(splitter.open_quote().value_or(0)));

  // Spreadsheets write rows of empty cells around a table. Within it, such a row is a sample.
  const auto bottom_margin = std::find_if_not(rows_.rbegin(), rows_.rend(), is_empty).base();
  check(bottom_margin != rows_.begin(), "it has no rows");
  if (bottom_margin != rows_.end()) warn_of_empty_row(bottom_margin->line);
  rows_.erase(bottom_margin, rows_.end());
  if (is_empty(rows_[0])) top_margin_line_ = rows_[0].line;
  rows_.erase(rows_.begin(), std::ranges::find_if_not(rows_, is_empty));
  const bool has_one_column = std::ranges::all_of(rows_, [](const Row& row) { return row.cells.size() <= 1; });
  if (const std::optional<size_t> blank = splitter.inner_blank_line(); blank && has_one_column) {
    options_.logger.log(Severity::kWarning,
                        format_text("line {} is blank, and is not taken as a sample", in_file(*blank)));
  }
  warn_of_totals();
  if (!options_.decimal_mark) options_.decimal_mark = find_decimal_mark(delimiter);
}

bool CsvTable::names_column(std::string_view text, std::string_view name) {
  const CsvSplitter::Dialect dialect{find_delimiter(text, /*has_comments=*/false), /*has_comments=*/false};
  return std::ranges::any_of(CsvSplitter(text, dialect).rows(kSampleRows),
                             [&](const Row& row) { return column_named(row, name).has_value(); });
}

void CsvTable::warn_of_empty_row(size_t line) const {
  options_.logger.log(Severity::kWarning, format_text("line {} is empty, and is not taken as a sample", line));
}

void CsvTable::warn_of_totals() const {
  static const RE2& label = *new RE2(
      R"((?i)((grand|sub)[- ]?)?(total(s|e|es)?|totaal|sum|summe|somme|suma|gesamt(summe)?|average|mean|итого|всего|合計|合计|总计) ?:?)");
  for (const Row& row : std::span(rows_).subspan(1)) {
    const auto first = std::ranges::find_if_not(row.cells, &std::string::empty);
    if (first == row.cells.end() || !RE2::FullMatch(*first, label)) continue;
    if (&row != &rows_.back() && std::ranges::none_of(row.cells, is_number)) continue;
    return options_.logger.log(
        Severity::kWarning,
        format_text("line {} is labelled '{}', but is taken as a sample; remove it if it sums up the others", row.line,
                    *first));
  }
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

// Empty rows between the header and the data may be layout, or may be samples.
std::span<const Row> CsvTable::rows_below(size_t header_rows) const {
  const std::span<const Row> below = std::span(rows_).subspan(header_rows);
  const auto first = std::ranges::find_if_not(below, is_empty);
  std::optional<size_t> line = header_rows == 0 ? top_margin_line_ : std::nullopt;
  if (first != below.begin()) line = below[0].line;
  if (line) warn_of_empty_row(*line);
  return {first, below.end()};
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
  Selection selection{rows_below(header - rows_.data() + 1), {}};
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
  size_t above = 0;
  for (size_t i = 0; i < rows_.size() && (is_empty(rows_[i]) || is_header_or_title(rows_[i])); ++i) {
    if (!is_empty(rows_[i])) above = i + 1;
  }
  // A row of words under a header may give the units, or may be a sample.
  if (above >= 2 && rows_[above - 1].cells.size() == rows_[above - 2].cells.size()) {
    options_.logger.log(Severity::kWarning,
                        format_text("line {} has no numbers, and is not taken as a sample", rows_[above - 1].line));
  }
  return above;
}

CsvTable::Selection CsvTable::select_all(DataType type) const {
  size_t above = options_.has_header.value_or(false) ? 1 : 0;
  if (!options_.has_header && type != DataType::kString) above = count_rows_above_numbers();
  const std::span<const Row> rows = rows_below(above);
  size_t width = 0;
  size_t first = SIZE_MAX;
  for (const Row& row : rows) {
    width = std::max(width, row.cells.size());
    if (!is_empty(row))
      first = std::min<size_t>(first, std::ranges::find_if_not(row.cells, &std::string::empty) - row.cells.begin());
  }
  if (above > 0 && !rows.empty()) {
    const std::vector<std::string>& header = rows_[above - 1].cells;
    // pandas writes its index as a first column without a name.
    if (first == 0 && !header.empty() && header[0].empty() && header.size() == width) first = 1;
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
