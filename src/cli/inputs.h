// The files named on the command line, as the inputs of a model.
#pragma once

#include <string>
#include <vector>

#include "ferrule/session.h"
#include "io/csv.h"
#include "io/encoding.h"
#include "io/image_input.h"

namespace ferrule::cli {

struct InputOptions {
  /// Each is FILE or NAME=FILE.
  std::vector<std::string> files;
  ImageOptions image;
  CsvOptions csv{.remedies = {.for_header = "choose with --header",
                              .for_decimal_mark = "choose with --decimal",
                              .for_words = "--columns chooses the columns to read"}};
  std::vector<std::string> columns;
  /// Of every text file. If it is empty, each file tells its own.
  std::string encoding;
};

/// How to read the text of a file. Warnings name it.
TextOptions text_options(const std::filesystem::path& path, const std::string& encoding);

/// A file that does not name its input goes to the first one that is still without a value.
NamedValues read_inputs(const Engine& engine, const InputOptions& options);

/// The inputs of several runs. Files fill one sample after another, and a folder stands for its files, at any depth.
std::vector<NamedValues> read_samples(const Engine& engine, const InputOptions& options);

/// Whether a run needs nothing more for an input: it is among the `values`, or is optional.
bool is_supplied(const ValueSpec& input, const NamedValues& values);

/// The extension that tells a file's format, in lower case and with its dot.
std::string format_of(const std::filesystem::path& path);

}  // namespace ferrule::cli
