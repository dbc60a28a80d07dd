#include "io/csv_rows.h"

#include <algorithm>

#include "io/text.h"

namespace ferrule {

std::vector<CsvRow> CsvSplitter::rows(size_t most) {
  std::vector<CsvRow> result;
  std::optional<size_t> blank_line;
  for (; !rest_.empty() && result.size() < most; ++line_) {
    const std::string_view line = rest_.substr(0, rest_.find('\n'));
    const bool has_tab_delimiter = dialect_.delimiter == '\t' && line.find('\t') != std::string_view::npos;
    const bool is_blank = trimmed(line).empty() && !has_tab_delimiter;
    if (is_blank && !blank_line && !result.empty()) blank_line = line_;
    if (is_blank || (dialect_.has_comments && line.starts_with("# "))) {
      rest_.remove_prefix(line.size());
    } else {
      CsvRow row{line_, {cell()}};
      bool is_tight = false;
      while (dialect_.delimiter != '\n' && take(dialect_.delimiter)) {
        is_tight |= !rest_.starts_with(' ');
        row.cells.push_back(cell());
      }
      while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
      is_tightly_delimited_ &= is_tight;
      inner_blank_line_ = blank_line;
      result.push_back(std::move(row));
    }
    take('\n');
  }
  return result;
}

bool CsvSplitter::take(char expected) {
  const bool found = rest_.starts_with(expected);
  if (found) rest_.remove_prefix(1);
  return found;
}

std::string_view CsvSplitter::take_until(std::string_view stops) {
  const std::string_view taken = rest_.substr(0, rest_.find_first_of(stops));
  rest_.remove_prefix(taken.size());
  return taken;
}

std::optional<std::string> CsvSplitter::quoted_cell() {
  if (!dialect_.has_quotes || !take('"')) return std::nullopt;
  std::string text;
  while (true) {
    text += take_until("\"");
    if (!take('"')) {
      open_quote_ = open_quote_.value_or(line_);
      return std::nullopt;
    }
    if (!take('"')) break;
    text += '"';
  }
  if (!trimmed(take_until(std::string{dialect_.delimiter, '\n'})).empty()) return std::nullopt;
  line_ += std::ranges::count(text, '\n');
  return text;
}

std::string CsvSplitter::cell() {
  while (take(' ')) {
  }
  const std::string_view start = rest_;
  if (std::optional<std::string> text = quoted_cell()) return *std::move(text);
  rest_ = start;
  return std::string(trimmed(take_until(std::string{dialect_.delimiter, '\n'})));
}

}  // namespace ferrule
