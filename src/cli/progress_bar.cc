#include "cli/progress_bar.h"

#include <cstdio>

#include "core/os/process.h"

namespace ferrule::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kDelay{300};
constexpr std::chrono::milliseconds kInterval{50};
constexpr int kWidth = 40;

}  // namespace

ProgressBar::ProgressBar(std::string label)
    : label_(std::move(label)), is_terminal_(is_standard_error_a_terminal()), next_(Clock::now() + kDelay) {}

ProgressBar::~ProgressBar() {
  if (is_shown_) std::fputs("\r\033[K", stderr);
}

void ProgressBar::show(double done) {
  if (!is_terminal_ || Clock::now() < next_) return;
  const std::string filled(static_cast<size_t>(done * kWidth), '#');
  std::fprintf(stderr, "\r%s [%-*s] %3.0f%%", label_.c_str(), kWidth, filled.c_str(), 100 * done);
  is_shown_ = true;
  next_ = Clock::now() + kInterval;
}

}  // namespace ferrule::cli
