// The commands, apart from the parsing of their arguments. Each prints its report and returns the exit status.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/inputs.h"
#include "ferrule/builder.h"

namespace ferrule::cli {

/// What several commands take.
struct CommonOptions {
  std::filesystem::path model;
  Options engine;
  bool json = false;
};

struct RunArguments {
  InputOptions inputs;
  std::vector<std::string> outputs;
  std::filesystem::path output_file;
  std::optional<int64_t> top;
  std::filesystem::path labels;
  std::optional<double> timeout;
};
int run(const CommonOptions& common, const RunArguments& options);

struct InspectOptions {
  bool draws = false;
  bool optimizes = false;
  bool shows_placement = false;
};
int inspect(const CommonOptions& common, const InspectOptions& options);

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
  std::optional<int> cores;
  std::filesystem::path trace_file;
};
int profile(const CommonOptions& common, const ProfileOptions& options);

struct CheckOptions {
  std::vector<std::filesystem::path> folders;
  std::optional<double> rtol;
  std::optional<double> atol;
};
int check_cases(const CommonOptions& common, const CheckOptions& options);

struct BuildOptions {
  std::filesystem::path output_file;
  WeightCompression weights = WeightCompression::kNone;
  /// To show what compressing does to the outputs.
  InputOptions samples;
};
int build(const CommonOptions& common, const BuildOptions& build);

struct TuneOptions {
  InputOptions samples;
  double max_error = 0;
  std::filesystem::path output_file;
};
int tune(const CommonOptions& common, const TuneOptions& options);

struct OptimizeOptions {
  std::filesystem::path output_file;
  std::optional<int64_t> opset;
};
int optimize_model(const CommonOptions& common, const OptimizeOptions& options);

int list_devices(const CommonOptions& common);
int check_devices(const CommonOptions& common);

/// It returns only by throwing.
int exec_program(const std::vector<std::string>& command);

}  // namespace ferrule::cli
