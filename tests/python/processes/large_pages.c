/* Preloaded, this shows the extension a kernel whose pages have 64 KiB: such a kernel refuses to discard from the middle
   of a page, and rounds a length up. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static const size_t kPageBytes = 64 << 10;

static int is_in_extension(const void* code) {
  Dl_info library;
  return dladdr(code, &library) != 0 && strstr(library.dli_fname, "tensorkeep/_native") != NULL;
}

long sysconf(int name) {
  if (name == _SC_PAGESIZE && is_in_extension(__builtin_return_address(0))) {
    return kPageBytes;
  }
  return ((long (*)(int))dlsym(RTLD_NEXT, "sysconf"))(name);
}

int madvise(void* start, size_t size, int advice) {
  const size_t page = advice == MADV_DONTNEED && is_in_extension(__builtin_return_address(0)) ? kPageBytes : 1;
  if ((uintptr_t)start % page != 0) {
    errno = EINVAL;
    return -1;
  }
  return syscall(SYS_madvise, start, (size + page - 1) / page * page, advice);
}
