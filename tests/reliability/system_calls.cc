#include "reliability/system_calls.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>

namespace tensorkeep::test {
namespace {

std::function<int(const SystemCall&)> current_hook;

int verdict_on(const SystemCall& call) { return current_hook ? current_hook(call) : kLetPass; }

/// Sets errno if the call is to fail.
bool is_failure(int verdict) {
  if (verdict > 0) {
    errno = verdict;
  }
  return verdict > 0;
}

bool made_to_fail(std::string_view name) { return is_failure(verdict_on({name})); }

std::size_t size_allowed(int verdict, std::size_t size) { return verdict == kCutShort ? (size + 1) / 2 : size; }

}  // namespace

SystemCallHook::SystemCallHook(std::function<int(const SystemCall&)> decide) { current_hook = std::move(decide); }

SystemCallHook::~SystemCallHook() { current_hook = nullptr; }

// The linker's --wrap fixes these names. CMakeLists.txt lists the calls.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

decltype(open) __real_open;
decltype(pread) __real_pread;
decltype(pwrite) __real_pwrite;
decltype(fallocate) __real_fallocate;
decltype(fsync) __real_fsync;
decltype(close) __real_close;
decltype(flock) __real_flock;
decltype(stat) __real_stat;
decltype(fstat) __real_fstat;
decltype(mkdir) __real_mkdir;
decltype(rename) __real_rename;
decltype(link) __real_link;
decltype(linkat) __real_linkat;
decltype(remove) __real_remove;

int __wrap_open(const char* path, int flags, ...) {
  std::va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return made_to_fail("open") ? -1 : __real_open(path, flags, mode);
}

ssize_t __wrap_pread(int file, void* out, std::size_t size, off_t offset) {
  const int verdict = verdict_on({"pread"});
  return is_failure(verdict) ? -1 : __real_pread(file, out, size_allowed(verdict, size), offset);
}

ssize_t __wrap_pwrite(int file, const void* bytes, std::size_t size, off_t offset) {
  const int verdict = verdict_on({"pwrite"});
  return is_failure(verdict) ? -1 : __real_pwrite(file, bytes, size_allowed(verdict, size), offset);
}

int __wrap_fallocate(int file, int mode, off_t offset, off_t size) {
  return made_to_fail("fallocate") ? -1 : __real_fallocate(file, mode, offset, size);
}

int __wrap_fsync(int file) {
  if (!current_hook) {
    return __real_fsync(file);
  }
  return made_to_fail("fsync") ? -1 : 0;
}

/// As on Linux, the descriptor is gone even if the call fails.
int __wrap_close(int file) {
  const int verdict = verdict_on({"close", (fcntl(file, F_GETFL) & O_ACCMODE) == O_WRONLY});
  const int result = __real_close(file);
  return is_failure(verdict) ? -1 : result;
}

int __wrap_flock(int file, int how) { return made_to_fail("flock") ? -1 : __real_flock(file, how); }
int __wrap_stat(const char* path, struct stat* out) { return made_to_fail("stat") ? -1 : __real_stat(path, out); }
int __wrap_fstat(int file, struct stat* out) { return made_to_fail("fstat") ? -1 : __real_fstat(file, out); }
int __wrap_mkdir(const char* path, mode_t mode) { return made_to_fail("mkdir") ? -1 : __real_mkdir(path, mode); }
int __wrap_rename(const char* from, const char* to) { return made_to_fail("rename") ? -1 : __real_rename(from, to); }
int __wrap_link(const char* from, const char* to) { return made_to_fail("link") ? -1 : __real_link(from, to); }
int __wrap_linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  return made_to_fail("link") ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}
int __wrap_remove(const char* path) { return made_to_fail("remove") ? -1 : __real_remove(path); }

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace tensorkeep::test
