#include "cli/output.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "cli/terminal.h"
#include "core/text.h"
#include "tensorkeep/error.h"

namespace tensorkeep::cli {
namespace {

void require_output(bool succeeded) {
  if (succeeded) {
    return;
  }
  // Python ignores SIGPIPE, so there a closed pipe arrives as an error.
  if (errno == EPIPE) {
    throw Stopped(SIGPIPE);
  }
  throw IoError("standard output: cannot write: " + std::generic_category().message(errno), errno);
}

}  // namespace

void print(std::string_view bytes) {
  stop_if_asked();
  clear_progress_bar();
  require_output(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size());
}

void print_line(std::string_view line) {
  print(line);
  print("\n");
}

std::string path_to_print(std::string_view path) { return printable(without_credentials(path)); }

std::string readable_remark(std::string_view key, std::string_view readable) {
  return key == readable ? "" : fmt::format("  ({})", printable(readable));
}

void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  // One very long cell should not push all other rows across the screen.
  constexpr std::size_t kWidestColumn = 100;
  std::vector<std::size_t> widths(alignment.size());
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size() <= kWidestColumn ? row[column].size() : 0);
    }
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      line += alignment[column] == 'r' ? fmt::format("{:>{}}  ", row[column], widths[column])
                                       : fmt::format("{:<{}}  ", row[column], widths[column]);
    }
    print_line(line.erase(line.find_last_not_of(' ') + 1));
  }
}

void flush_output() { require_output(std::fflush(stdout) == 0); }

}  // namespace tensorkeep::cli
