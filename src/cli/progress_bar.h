#pragma once

#include <chrono>
#include <string>

namespace ferrule::cli {

/// A bar on standard error, if that is a terminal. It appears once the work has taken a while, and is erased at the
/// end.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(double done);

 private:
  std::string label_;
  bool is_terminal_;
  bool is_shown_ = false;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace ferrule::cli
