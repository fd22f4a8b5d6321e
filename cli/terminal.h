#pragma once

#include <csignal>
#include <exception>

#include "tensorkeep/options.h"

/// The process's terminal and signals while the command runs.
namespace tensorkeep::cli {

/// Ends the command with the status that a shell gives to death by `signal`, but only after cleaning up.
struct Stopped : std::exception {
  explicit Stopped(int signal_number) : signal(signal_number) {}
  int signal;
};

/// While it lives, the first SIGINT or SIGTERM only asks the command to stop; a second one kills it as usual.
class StopRequests {
 public:
  StopRequests();
  ~StopRequests();
  StopRequests(const StopRequests&) = delete;
  StopRequests& operator=(const StopRequests&) = delete;

 private:
  struct sigaction previous_interrupt_ {};
  struct sigaction previous_terminate_ {};
};

/// Throws Stopped if a signal has asked for it.
void stop_if_asked();

/// Options that stop when asked, print warnings and, unless `quiet`, draw a progress bar if standard error is a
/// terminal.
IoOptions terminal_io_options(int threads, bool quiet);

/// Whether standard output is a terminal.
bool prints_to_terminal();

/// Takes the progress bar off the screen, if it is there.
void clear_progress_bar();

}  // namespace tensorkeep::cli
