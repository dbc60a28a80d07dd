// Text to rows of cells.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

struct CsvRow {
  size_t line;
  /// Without the empty ones at the end. So a row of nothing but delimiters has none.
  std::vector<std::string> cells;
};

/// Splits text by RFC 4180, and passes over blank lines. Quotation marks that do not enclose a whole cell are text.
class CsvSplitter {
 public:
  /// As a delimiter, a space stands for any run of spaces, and a line break makes each line one cell.
  struct Dialect {
    char delimiter;
    bool has_comments;  ///< Lines that start with "# ".
    bool has_quotes = true;
  };

  CsvSplitter(std::string_view text, Dialect dialect) : rest_(text), dialect_(dialect) {}

  std::vector<CsvRow> rows(size_t most = SIZE_MAX);

  /// The line of a quotation mark that opened a cell and was never closed.
  std::optional<size_t> open_quote() const { return open_quote_; }
  /// The first blank line that has rows both above and below it.
  std::optional<size_t> inner_blank_line() const { return inner_blank_line_; }
  /// Whether each row had a delimiter that no space followed. In a sentence, one does follow a comma.
  bool is_tightly_delimited() const { return is_tightly_delimited_; }

 private:
  bool take(char expected);
  std::string_view take_until(std::string_view stops);
  std::optional<std::string> quoted_cell();
  std::string cell();

  std::string_view rest_;
  Dialect dialect_;
  size_t line_ = 1;
  std::optional<size_t> open_quote_;
  std::optional<size_t> inner_blank_line_;
  bool is_tightly_delimited_ = true;
};

}  // namespace ferrule
