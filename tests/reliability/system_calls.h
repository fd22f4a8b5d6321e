#pragma once

#include <functional>
#include <string_view>

namespace tensorkeep::test {

/// What a hook may answer besides an errno.
constexpr int kLetPass = 0;
/// A read or write moves only half of its bytes. Other calls pass.
constexpr int kCutShort = -1;

struct SystemCall {
  std::string_view name;
  /// For `close`: the file was written to.
  bool closes_output = false;
};

/// While it lives, `decide` rules on each file system call that the library makes, which the linker sends here. It must
/// not be made or destroyed while other threads run. Syncs that pass are skipped, since no power will be cut.
class SystemCallHook {
 public:
  explicit SystemCallHook(std::function<int(const SystemCall&)> decide);
  ~SystemCallHook();
  SystemCallHook(const SystemCallHook&) = delete;
  SystemCallHook& operator=(const SystemCallHook&) = delete;
};

}  // namespace tensorkeep::test
