// What the training examples share: their arguments, a progress bar, and a curve of the loss.
#pragma once

#include <ferrule/train.h>
#ifdef _WIN32
#include <io.h>
#else
#include <unistd.h>
#endif

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <map>

namespace example {

/// Flags such as `--epochs 3`.
class Arguments {
 public:
  /// `known` has each flag with its default.
  Arguments(std::span<char*> words, std::map<std::string, std::string> known) : values_(std::move(known)) {
    values_["--device"] = "cpu";
    std::string usage = std::string("usage: ") + words[0];
    for (const auto& [flag, usual] : values_) usage += " [" + flag + " " + (usual.empty() ? "FILE" : usual) + "]";
    for (size_t i = 1; i < words.size(); i += 2) {
      if (!values_.contains(words[i]) || i + 1 == words.size()) throw std::invalid_argument(usage);
      values_[words[i]] = words[i + 1];
    }
  }

  const std::string& text(const std::string& flag) const { return values_.at(flag); }
  ferrule::Device device() const { return ferrule::Device(text("--device")); }
  int64_t count(const std::string& flag) const {
    char* end = nullptr;
    const int64_t number = std::strtoll(text(flag).c_str(), &end, 10);
    if (number < 1 || *end != '\0') throw std::invalid_argument(flag + " needs a whole number of 1 or more");
    return number;
  }

 private:
  std::map<std::string, std::string> values_;
};

/// Collects the loss of each step, and shows a bar on a terminal.
class Progress {
 public:
  explicit Progress(int64_t steps) : steps_(steps) {}

  void add(double loss) {
    constexpr int64_t kWidth = 40;
    constexpr int64_t kUpdates = 500;
    losses_.push_back(loss);
    const int64_t done = std::ssize(losses_);
    if (!is_terminal_ || done % (steps_ / kUpdates + 1) != 0) return;
    const int64_t filled = std::min(done * kWidth / steps_, kWidth);
    std::cerr << "\r[" << std::string(filled, '#') << std::string(kWidth - filled, ' ') << "] loss " << loss
              << "\033[K";
  }

  /// Standard output, once the bar is out of its way.
  std::ostream& out() const {
    if (is_terminal_) std::cerr << "\r\033[K";
    return std::cout;
  }

  void save_curve(const std::string& path) const {
    constexpr size_t kPoints = 280;
    const size_t stride = losses_.size() / kPoints + 1;
    std::vector<double> means((losses_.size() + stride - 1) / stride);
    for (size_t i = 0; i < losses_.size(); ++i) {
      double& mean = means[i / stride];
      mean += (losses_[i] - mean) / static_cast<double>(i % stride + 1);
    }
    const double top = std::ranges::max(means);
    std::ofstream file(path);
    file << R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 360" font-family="sans-serif" font-size="13">)"
         << R"(<rect width="640" height="360" fill="white"/><path d="M70 20V320H630" fill="none" stroke="gray"/>)"
         << R"(<g text-anchor="end"><text x="64" y="24">)" << top << R"(</text><text x="64" y="170">loss</text>)"
         << R"(<text x="64" y="324">0</text><text x="630" y="340">step )" << losses_.size() << "</text></g>"
         << R"(<polyline fill="none" stroke="steelblue" stroke-width="2" points=")";
    for (size_t i = 0; i < means.size(); ++i)
      file << 70 + 560 * i / means.size() << ',' << 320 - 300 * means[i] / top << ' ';
    if (!(file << "\"/></svg>\n").flush()) throw std::runtime_error("cannot write " + path);
    out() << "The loss is drawn in " << path << ".\n";
  }

 private:
  int64_t steps_;
  std::vector<double> losses_;
  bool is_terminal_ = isatty(fileno(stderr)) != 0;
};

/// The body of `main`.
inline int run(int argc, char** argv, std::map<std::string, std::string> flags, void (*body)(const Arguments&)) {
  try {
    body(Arguments({argv, static_cast<size_t>(argc)}, std::move(flags)));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

}  // namespace example
