// The arguments of the command line.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/commands.h"
#include "core/check.h"
#include "core/limits.h"
#include "core/os/paths.h"
#include "core/os/process.h"
#include "core/parse.h"
#include "core/printable.h"
#include "core/threads.h"
#include "ferrule/version.h"

namespace ferrule::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

/// An option whose value is one of a few words.
template <class T, class Target>
CLI::Option* add_choice(CLI::App& command, const std::string& name, Target& target,
                        std::vector<std::pair<std::string, T>> choices, const std::string& description) {
  std::vector<std::string> words;
  words.reserve(choices.size());
  for (const auto& choice : choices) words.push_back(choice.first);
  const auto store = [&target, choices = std::move(choices)](const std::string& word) {
    for (const auto& [candidate, value] : choices) {
      if (candidate == word) target = value;
    }
  };
  return command.add_option_function<std::string>(name, store, description)->check(CLI::IsMember(words));
}

// CLI11's own conversion would not take the text for UTF-8 on Windows.
CLI::Option* add_path(CLI::App& command, const std::string& name, std::filesystem::path& target,
                      const std::string& description) {
  const auto store = [&target](const std::string& text) { target = path_named(text); };
  return command.add_option_function<std::string>(name, store, description);
}

CLI::Validator at_least(int least) {
  const auto complaint = [least](const std::string& text) {
    const std::optional<double> value = parse_whole<double>(text);
    return value && *value >= least ? "" : format_text("it must be {} or more", least);
  };
  return {complaint, ""};
}

// A list is written with commas, or by repeating the option, so that it does not swallow the files that follow.
template <class T>
CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<T>& target,
                      const std::string& description) {
  return command.add_option(name, target, description)->allow_extra_args(false)->delimiter(',');
}

ImageSize parse_size(const std::string& text) {
  const size_t cross = text.find('x');
  const auto width = parse_whole<int64_t>(text.substr(0, cross));
  const auto height = cross == std::string::npos ? width : parse_whole<int64_t>(text.substr(cross + 1));
  if (!width || !height) throw CLI::ValidationError("--resize", "it takes WIDTHxHEIGHT, as in 224x224");
  return {*width, *height};
}

void add_image_options(CLI::App& group, ImageOptions& image) {
  const auto store_size = [&image](const std::string& text) { image.size = parse_size(text); };
  group.add_option_function<std::string>("--resize", store_size, "The size; by default that of the model's input")
      ->type_name("WxH");
  group.add_flag("--crop", image.crop, "Crop to the centre instead of stretching");
  group.add_option("--scale", image.scale, "The factor for pixels; by default 1/255 for floats, and 1 for integers");
  add_list(group, "--mean", image.mean, "Subtracted after scaling: one number, or one for each channel");
  add_list(group, "--std", image.deviation, "Divided by after that: one number, or one for each channel");
  group.add_option("--background", image.background, "The grey behind a transparent picture; by default 255, white")
      ->check(CLI::Range(0, 255));
  group.add_flag("--bgr", image.bgr, "Give the channels as blue, green, red");
  add_choice<ImageLayout>(group, "--layout", image.layout,
                          {{"nchw", ImageLayout::kChannelsFirst}, {"nhwc", ImageLayout::kChannelsLast}},
                          "The order of the axes; by default it follows from the model's input");
}

void add_table_options(CLI::App& group, InputOptions& inputs) {
  add_list(group, "--columns", inputs.columns, "The columns to read, by their names in the header");
  add_choice<bool>(group, "--header", inputs.csv.has_header, {{"yes", true}, {"no", false}},
                   "Whether the first row names the columns");
  add_choice<char>(group, "--decimal", inputs.csv.decimal_mark, {{"point", '.'}, {"comma", ','}}, "The decimal mark");
}

void add_input_options(CLI::App& command, InputOptions& inputs) {
  command.add_option("inputs", inputs.files, "Files in .npy, .npz, .pb, .json or .csv, or pictures")
      ->type_name("[NAME=]FILE");
  command
      .add_option("--encoding", inputs.encoding, "The encoding of text files, as in cp1251; by default each file's own")
      ->type_name("NAME");
  add_image_options(*command.add_option_group("Pictures"), inputs.image);
  add_table_options(*command.add_option_group("Tables"), inputs);
}

CLI::Option* add_bytes(CLI::App& group, const std::string& name, std::optional<size_t>& target,
                       const std::string& description) {
  // The transform that is added last comes first, which here is before a negative number has wrapped around.
  const auto complaint = [](const std::string& text) { return text.starts_with('-') ? "it must be 0 or more" : ""; };
  return group.add_option(name, target, description)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
      ->transform(CLI::Validator(complaint, ""))
      ->type_name("BYTES");
}

// An option that may be repeated, each time with a pair in the given `form`, such as NAME=DEVICE.
template <class Store>
void add_pairs(CLI::App& group, const std::string& name, const std::string& form, const Store& store,
               const std::string& description) {
  const auto store_each = [=](const std::vector<std::string>& pairs) {
    for (const std::string& pair : pairs) {
      const size_t equals = pair.rfind('=');
      if (equals == std::string::npos) throw CLI::ValidationError(name, "it takes " + form);
      store(pair.substr(0, equals), pair.substr(equals + 1));
    }
  };
  group.add_option_function<std::vector<std::string>>(name, store_each, description)
      ->allow_extra_args(false)
      ->type_name(form);
}

void add_pins(CLI::App& group, const std::string& name, std::map<std::string, std::string>& pins,
              const std::string& description) {
  const auto store = [&pins](const std::string& pinned, const std::string& device) { pins[pinned] = device; };
  add_pairs(group, name, "NAME=DEVICE", store, description);
}

void add_limits(CLI::App& group, Limits& limits) {
  const auto store = [&limits](const std::string& name, const std::string& text) {
    const std::optional<size_t> value = parse_whole<size_t>(text);
    if (!value) throw CLI::ValidationError("--limit", "it takes NAME=NUMBER");
    try {
      limit_named(limits, name) = *value;
    } catch (const Error& error) {
      throw CLI::ValidationError("--limit", error.what());
    }
  };
  add_pairs(group, "--limit", "NAME=NUMBER", store, "Change a limit on what a model may ask for, such as tensor_bytes");
}

// The settings that an engine file keeps.
void add_build_options(CLI::App& command, Options& engine) {
  add_choice<Optimization>(command, "--optimization", engine.optimization,
                           {{"none", Optimization::kNone},
                            {"basic", Optimization::kBasic},
                            {"extended", Optimization::kExtended},
                            {"all", Optimization::kAll}},
                           "How far the model is rewritten; by default all");
  command.add_flag_callback(
      "--mixed-precision", [&engine] { engine.precision = Precision::kMixed; },
      "Keep large weights and activations as float16");
  add_choice<std::optional<MatmulPrecision>>(
      command, "--matmul-precision", engine.matmul_precision,
      {{"highest", MatmulPrecision::kHighest}, {"high", MatmulPrecision::kHigh}, {"medium", MatmulPrecision::kMedium}},
      "How accurate GEMMs are: as float32, as TF32 or as bfloat16");
  add_bytes(command, "--workspace", engine.workspace_limit, "The most temporary memory for an algorithm, as in 4MB");
  add_list(command, "--extra-output", engine.extra_outputs, "Make an intermediate tensor an output")->type_name("NAME");
}

void add_placement_options(CLI::App& group, Options& engine) {
  add_list(group, "--providers", engine.providers, "The devices to use, the most preferred first")->type_name("DEVICE");
  group.add_option("--least-bytes", engine.placement.least_bytes, "Leave nodes with only smaller tensors on the CPU")
      ->check(at_least(0))
      ->type_name("BYTES");
  add_pins(group, "--place-operator", engine.placement.by_operator, "Run the nodes of a type on a device");
  add_pins(group, "--place-node", engine.placement.by_node, "Run a node on a device");
}

void add_threads(CLI::App& group, Options& engine) {
  group.add_option("--threads", engine.threads, "The threads of one node; by default all CPUs")->check(at_least(0));
}

void add_engine_options(CLI::App& command, Options& engine) {
  CLI::App& group = *command.add_option_group("Engine");
  add_threads(group, engine);
  CLI::Option* const parallel = group.add_flag("--parallel", engine.parallel, "Run independent nodes at the same time");
  group.add_option("--inter-threads", engine.inter_threads, "How many of them; by default one for each CPU")
      ->check(at_least(0))
      ->needs(parallel);
  add_build_options(group, engine);
  group.add_flag("--no-memory-pool{false}", engine.memory_pool, "Free the memory of activations after each run");
  add_bytes(group, "--memory-limit", engine.memory_limit, "The most memory for activations, as in 500MB");
  add_limits(group, engine.limits);
  add_placement_options(group, engine);
  group.add_flag("--denormal-as-zero", engine.denormal_as_zero,
                 "Take denormal floats as zero, which may be much faster");
  group.add_flag("--skip-padding", engine.skip_padding, "Compute only the tokens that the input mask keeps");
  group.add_flag("--tf32", engine.allow_tf32, "Let a GPU round the operands of GEMMs to TF32");
  group.add_flag("--copy{false}", engine.map_engine_files, "Copy an engine file instead of mapping it");
  group.add_flag("--skip-weight-check{false}", engine.check_weights,
                 "Do not check an engine file's weights for damage");
}

void add_timing_options(CLI::App& command, BenchOptions& timing) {
  add_input_options(command, timing.inputs);
  add_list(command, "--dim", timing.dimensions, "The size of a named dimension; by default 1")->type_name("NAME=SIZE");
  CLI::Option* seconds =
      command.add_option("--seconds", timing.seconds, "How long to measure; by default 2")->check(at_least(0));
  command.add_option("--runs", timing.runs, "How many runs to measure")->check(at_least(1))->excludes(seconds);
  command.add_option("--warmup", timing.warmup, "Runs before measuring; by default 3")->check(at_least(0));
}

class CommandLine {
 public:
  CommandLine() : app_("Runs ONNX models.", "ferrule") {
    app_.set_version_flag("--version", "ferrule " + std::string(version()));
    app_.require_subcommand(0, 1);
    add_run();
    add_inspect();
    add_build();
    add_tune();
    add_bench();
    add_profile();
    add_check();
    add_optimize();
    add_exec();
    add_command("devices", "List the devices, and say why CUDA is absent if it is", [this] {
      return checks_devices_ ? check_devices(common_) : list_devices(common_);
    }).add_flag("--check", checks_devices_, "Run each kind of kernel and library call on each GPU, against the CPU");
  }

  int execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kWrongUsage;
    }
    if (chosen_) return chosen_();
    std::fputs(app_.help().c_str(), stderr);
    return kWrongUsage;
  }

 private:
  CLI::App& add_command(const std::string& name, const std::string& description, std::function<int()> action) {
    CLI::App& command = *app_.add_subcommand(name, description);
    command.add_flag("--json", common_.json, "Print the result as JSON");
    command.callback([this, action = std::move(action)] { chosen_ = action; });
    return command;
  }

  CLI::App& add_model(CLI::App& command) {
    add_path(command, "model", common_.model, "An ONNX file or an engine file")->required()->type_name("FILE");
    return command;
  }

  void add_run() {
    CLI::App& command = add_model(add_command("run", "Run a model on files", [this] { return run(common_, run_); }));
    add_input_options(command, run_.inputs);
    add_path(command, "-o,--output", run_.output_file, "Write the outputs to a .npy, .npz, .pb, .json or .csv file")
        ->type_name("FILE");
    add_list(command, "--select", run_.outputs, "Compute only these outputs")->type_name("NAME");
    command.add_option("--top", run_.top, "Show the classes that score highest")->check(at_least(1));
    add_path(command, "--labels", run_.labels, "The names of the classes, one a line")->type_name("FILE");
    command.add_option("--timeout", run_.timeout, "Give up on the run after this long")
        ->check(at_least(0))
        ->type_name("SECONDS");
    add_engine_options(command, common_.engine);
  }

  void add_inspect() {
    CLI::App& command = add_model(add_command("inspect", "Show a model's inputs, outputs, metadata and operators",
                                              [this] { return inspect(common_, inspect_); }));
    CLI::Option* const dot =
        command.add_flag("--dot", inspect_.draws, "Print the graph for Graphviz")->excludes("--json");
    command.add_flag("--optimized", inspect_.optimizes, "Draw it as it is after optimization")->needs(dot);
    CLI::Option* const placement =
        command.add_flag("--placement", inspect_.shows_placement, "List where each node runs")->excludes(dot);
    CLI::App& building = *command.add_option_group("With --optimized or --placement");
    add_build_options(building, common_.engine);
    building.callback([this, &building] {
      if (building.count_all() > 0 && !inspect_.optimizes && !inspect_.shows_placement)
        throw CLI::ValidationError("options that change the graph need --optimized or --placement");
    });
    CLI::App& placing = *command.add_option_group("With --placement");
    add_placement_options(placing, common_.engine);
    for (CLI::Option* option : placing.get_options()) option->needs(placement);
  }

  void add_build() {
    CLI::App& command = add_model(add_command("build", "Compile a model into an engine file, which loads sooner",
                                              [this] { return build(common_, build_); }));
    add_path(command, "-o,--output", build_.output_file, "The file to write")->required()->type_name("FILE");
    CLI::Option* const weights = add_choice<WeightCompression>(
        command, "--weights", build_.weights,
        {{"f16", WeightCompression::kFloat16}, {"int8", WeightCompression::kInt8}, {"int4", WeightCompression::kInt4}},
        "Compress the matrices of weights; with sample inputs, show how the outputs change");
    add_input_options(command, build_.samples);
    CLI::Option* const providers =
        add_list(command, "--providers", common_.engine.providers,
                 "The devices to build for; on a GPU, algorithms are timed for the shapes of the sample inputs")
            ->type_name("DEVICE");
    command.get_option("inputs")->check([=](const std::string& /*file*/) {
      return weights->count() + providers->count() > 0 ? "" : "sample inputs need --weights or --providers";
    });
    add_build_options(command, common_.engine);
  }

  void add_tune() {
    CLI::App& command = add_model(add_command("tune", "Find how fast a model can go and still be right on your samples",
                                              [this] { return tune(common_, tune_); }));
    add_input_options(command, tune_.samples);
    command.get_option("inputs")->required()->description(
        "Samples of real inputs: files as for `run`, or folders of them");
    command.add_option("--max-error", tune_.max_error, "How far any output may move, relative to its size, as in 0.01")
        ->required();
    add_path(command, "-o,--output", tune_.output_file, "The engine file to write, or a name in .onnx for standard QDQ")
        ->required()
        ->type_name("FILE");
    add_threads(command, common_.engine);
  }

  void add_bench() {
    CLI::App& command =
        add_model(add_command("bench", "Measure latency, start-up and memory; missing inputs are made up",
                              [this] { return bench(common_, bench_); }));
    add_timing_options(command, bench_);
    add_engine_options(command, common_.engine);
  }

  void add_profile() {
    CLI::App& command = add_model(add_command("profile", "Show where a run's time goes, against this machine's limits",
                                              [this] { return profile(common_, profile_); }));
    add_timing_options(command, profile_.runs);
    command.add_flag("--nodes", profile_.by_node, "Give a row to each step, not to each kind of kernel");
    command.add_option("--cores", profile_.cores, "Show the most that so many cores could gain over one")
        ->check(CLI::Range(1, Threads::kMaxWidth));
    add_path(command, "--trace", profile_.trace_file, "Write one run as a Chrome trace")->type_name("FILE");
    add_engine_options(command, common_.engine);
  }

  void add_check() {
    CLI::App& command = add_command("check", "Run test cases that are laid out as ONNX's are",
                                    [this] { return check_cases(common_, check_); });
    const auto store = [this](const std::vector<std::string>& names) {
      std::ranges::transform(names, std::back_inserter(check_.folders), path_named);
    };
    command.add_option_function<std::vector<std::string>>("folders", store, "Cases, or folders of cases")
        ->required()
        ->type_name("FOLDER");
    command.add_option("--rtol", check_.rtol, "The relative tolerance; by default the case's own, or 1e-3")
        ->check(at_least(0));
    command.add_option("--atol", check_.atol, "The absolute tolerance; by default the case's own, or 1e-7")
        ->check(at_least(0));
    add_engine_options(command, common_.engine);
  }

  void add_optimize() {
    CLI::App& command = add_model(add_command("optimize", "Simplify a model and save it as ONNX",
                                              [this] { return optimize_model(common_, optimize_); }));
    add_path(command, "-o,--output", optimize_.output_file, "The file to write")->required()->type_name("FILE");
    command.add_option("--opset", optimize_.opset, "The opset to write; by default 21 where the model allows");
  }

  void add_exec() {
    CLI::App& command = *app_.add_subcommand("exec", "Run a program on Ferrule in the place of ONNX Runtime");
    command.add_option("command", command_, "The program and its arguments, after --")
        ->required()
        ->type_name("PROGRAM");
    command.callback([this] { chosen_ = [this] { return exec_program(command_); }; });
  }

  CLI::App app_;
  std::vector<std::string> command_;
  std::function<int()> chosen_;
  CommonOptions common_;
  RunArguments run_;
  InspectOptions inspect_;
  BuildOptions build_;
  TuneOptions tune_;
  BenchOptions bench_;
  ProfileOptions profile_;
  CheckOptions check_;
  OptimizeOptions optimize_;
  bool checks_devices_ = false;
};

}  // namespace
}  // namespace ferrule::cli

int main(int argc, char** argv) {
  ferrule::use_utf8_in_terminal();
  try {
    const int status = ferrule::cli::CommandLine().execute(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      ferrule::fail(ferrule::ErrorCode::kFile, "cannot write to standard output");
    }
    return status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ferrule: error: %s\n", ferrule::printable(error.what()).c_str());
    return ferrule::cli::kFailure;
  }
}
