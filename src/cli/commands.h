// The commands, apart from the parsing of their arguments. Each prints its report and returns the exit status.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/inputs.h"

namespace ferrule::cli {

/// What several commands take.
struct CommonOptions {
  std::filesystem::path model;
  Options engine;
  bool json = false;
};

struct RunOptions {
  InputOptions inputs;
  std::vector<std::string> outputs;
  std::filesystem::path output_file;
  std::optional<int64_t> top;
  std::filesystem::path labels;
};
int run(const CommonOptions& common, const RunOptions& options);

int inspect(const CommonOptions& common);

struct BenchOptions {
  InputOptions inputs;
  /// Each is NAME=SIZE, for the named dimensions of the inputs that are made up.
  std::vector<std::string> dimensions;
  std::optional<int64_t> runs;
  double seconds = 2;
  int64_t warmup = 3;
};
int bench(const CommonOptions& common, const BenchOptions& options);

struct ProfileOptions {
  BenchOptions runs;
  bool by_node = false;
  std::filesystem::path trace_file;
};
int profile(const CommonOptions& common, const ProfileOptions& options);

struct CheckOptions {
  std::vector<std::filesystem::path> folders;
  std::optional<double> rtol;
  std::optional<double> atol;
};
int check_cases(const CommonOptions& common, const CheckOptions& options);

struct OptimizeOptions {
  std::filesystem::path output_file;
  std::optional<int64_t> opset;
};
int optimize_model(const CommonOptions& common, const OptimizeOptions& options);

}  // namespace ferrule::cli
