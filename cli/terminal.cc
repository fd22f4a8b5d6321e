#include "cli/terminal.h"

#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <cstdio>

#include "core/text.h"
#include "platform/process.h"

namespace tensorkeep::cli {
namespace {

std::atomic<int> stop_signal = 0;
std::atomic<bool> bar_is_shown = false;

void note_stop_request(int signal) { stop_signal = signal; }

/// A signal that the caller ignores, as a shell does for a background job, stays ignored.
void catch_once(int signal, struct sigaction& previous) {
  struct sigaction action {};
  action.sa_handler = note_stop_request;
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(signal, nullptr, &previous);
  if (previous.sa_handler != SIG_IGN) {  // NOLINT(performance-no-int-to-ptr)
    sigaction(signal, &action, nullptr);
  }
}

void draw_progress_bar(std::uint64_t done, std::uint64_t total) {
  constexpr int kWidth = 30;
  const double share = static_cast<double>(done) / static_cast<double>(total);
  const std::string bar =
      fmt::format("\r[{:<{}}] {:3.0f}%  {} of {}\x1b[K", std::string(static_cast<int>(share * kWidth), '#'), kWidth,
                  share * 100, size_text(done), size_text(total));
  std::fputs(bar.c_str(), stderr);
  bar_is_shown = true;
}

}  // namespace

StopRequests::StopRequests() {
  stop_signal = 0;
  catch_once(SIGINT, previous_interrupt_);
  catch_once(SIGTERM, previous_terminate_);
}

StopRequests::~StopRequests() {
  sigaction(SIGINT, &previous_interrupt_, nullptr);
  sigaction(SIGTERM, &previous_terminate_, nullptr);
}

void stop_if_asked() {
  if (stop_signal != 0) {
    throw Stopped(stop_signal);
  }
}

IoOptions terminal_io_options(int threads, bool quiet) {
  // Work that ends sooner than this would only flash a bar.
  const auto show_from = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
  const bool may_draw = !quiet && is_terminal(stderr);
  return {.threads = threads,
          .progress =
              [=](std::uint64_t done, std::uint64_t total) {
                stop_if_asked();
                if (may_draw && total > 0 && std::chrono::steady_clock::now() >= show_from) {
                  draw_progress_bar(done, total);
                }
              },
          .warn =
              [](const std::string& message) {
                clear_progress_bar();
                std::fputs(("tensorkeep: warning: " + message + '\n').c_str(), stderr);
              }};
}

bool prints_to_terminal() { return is_terminal(stdout); }

void clear_progress_bar() {
  if (bar_is_shown.exchange(false)) {
    std::fputs("\r\x1b[K", stderr);
  }
}

}  // namespace tensorkeep::cli
