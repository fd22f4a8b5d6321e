#pragma once

#include <string>
#include <vector>

namespace tensorkeep::cli {

/// Runs the `tensorkeep` command on the process's standard streams. `arguments` leaves out the program's name.
/// Returns the exit status: 0 fine; 1 a checkpoint is missing, damaged or different, or storage failed; 2 a wrong call;
/// 130 interrupted. While it runs, SIGINT and SIGTERM cancel a transfer, which then cleans up after itself.
int run(const std::vector<std::string>& arguments);

}  // namespace tensorkeep::cli
