// Tables as spreadsheets, pandas and NumPy write them. What can be read in two ways is refused, with the remedy.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/logger.h"
#include "ferrule/tensor.h"
#include "io/csv_rows.h"

namespace ferrule {

/// What an error tells the user to do. These suit the library's callers; a program with options names its own.
struct CsvRemedies {
  std::string_view for_header = "say which with has_header";
  std::string_view for_decimal_mark = "save the table with commas between cells, and no grouped thousands";
  std::string_view for_words = "remove the columns and rows that hold no numbers";
};

/// What the cells of a table are going to be read as.
enum class CsvContent : uint8_t {
  kNumbers,  ///< A line that starts with "# " is then a comment.
  kText,     ///< Some of them are strings.
  /// One string for each sample. Unless the text is plainly a table, each line is one, whatever it has in it.
  kSentences,
  /// The same in a plain text file, which is never a table. Not even quotation marks around a whole line are removed.
  kPlainLines,
};

struct CsvOptions {
  /// Whether the first row names the columns. By default, the rows of words above the first numbers do.
  std::optional<bool> has_header{};
  /// '.' or ','. By default, the one that the numbers show.
  std::optional<char> decimal_mark{};
  CsvRemedies remedies{};
  CsvContent content = CsvContent::kNumbers;
  /// Is warned of what may not be meant as it is read.
  Logger logger{};
  /// For a text that has been cut from a file: how many lines are missing, and after which of its own.
  size_t lines_cut = 0;
  size_t line_before_cut = 0;
};

class CsvTable {
 public:
  using Row = CsvRow;

  /// Takes what `decode_text` gives. Finds the delimiter, and drops blank lines and comments.
  explicit CsvTable(std::string_view text, CsvOptions options = {});

  /// Whether one of the first rows of a text has the name among its cells.
  static bool names_column(std::string_view text, std::string_view name);
  /// Whether some row has the name among its cells.
  bool has_column(const std::string& name) const { return find_header({&name, 1}) != nullptr; }
  /// A matrix of `type`, of the named columns in that order, or of all of them.
  Tensor to_tensor(DataType type, std::span<const std::string> names = {}) const;
  /// The line of a row of the matrix of all columns, as numbers.
  size_t line_of(size_t row) const { return select_all(DataType::kFloat32).rows[row].line; }

 private:
  /// The cells that hold data.
  struct Selection {
    std::span<const Row> rows;
    std::vector<size_t> columns;
  };

  void warn_of_empty_row(size_t line) const;
  void warn_of_totals() const;
  std::span<const Row> rows_below(size_t header_rows) const;
  const Row* find_header(std::span<const std::string> names) const;
  Selection select_named(std::span<const std::string> names) const;
  Selection select_all(DataType type) const;
  size_t count_rows_above_numbers() const;
  std::optional<char> find_decimal_mark(char delimiter) const;

  CsvOptions options_;
  std::vector<Row> rows_;
  std::optional<size_t> top_margin_line_;  // Of the empty rows above all others.
};

/// One row for each index of the first axis.
std::string format_csv(const Tensor& tensor);

}  // namespace ferrule
