#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>

/// A bar that redraws itself on a terminal. Anywhere else it prints a line at each quarter.
class Progress {
 public:
  Progress(std::string title, std::int64_t total, std::FILE* out = stdout)
      : title_(std::move(title)), total_(std::max<std::int64_t>(total, 1)), out_(out) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (line_open_) std::fputc('\n', out_);
  }

  /// Counts one step. `note` gives the text after the bar. It is called only when the bar is drawn, so it may be slow,
  /// as reading a loss from a GPU is.
  template <std::invocable Note>
  void advance(const Note& note) {
    if (done_ == total_) return;
    ++done_;
    if (is_due()) draw(note());
  }
  void advance() {
    advance([] { return ""; });
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int width = 24;

  [[nodiscard]] bool is_due() const {
    if (!terminal_) return 4 * done_ / total_ > 4 * (done_ - 1) / total_;
    return done_ == total_ || Clock::now() - drawn_ >= std::chrono::milliseconds(100);
  }

  void draw(const std::string& note) {
    drawn_ = Clock::now();
    std::string bar(width * done_ / total_, '#');
    bar.resize(width, '.');
    line_open_ = terminal_ && done_ < total_;
    std::fprintf(out_, "%s%s [%s] %3d%% %5.1f s  %s%s", terminal_ ? "\r\033[K" : "", title_.c_str(), bar.c_str(),
                 static_cast<int>(100 * done_ / total_), std::chrono::duration<double>(drawn_ - start_).count(),
                 note.c_str(), line_open_ ? "" : "\n");
    std::fflush(out_);
  }

  std::string title_;
  std::int64_t total_;
  std::FILE* out_;
  bool terminal_ = ::isatty(::fileno(out_)) != 0;
  bool line_open_ = false;
  std::int64_t done_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_;
};
