# Finds what the build needs, and stops once with the Debian packages of all that is missing.

set(missing_packages "")

macro(tensorkeep_require found debian_package)
  if(NOT ${found})
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)

if(TENSORKEEP_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
  tensorkeep_require(Python_FOUND python3-dev)
endif()

# An active conda environment is on the PATH and has copies of some of these libraries, built for another toolchain.
# CMAKE_PREFIX_PATH still selects them on purpose.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)

find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
tensorkeep_require(PROTOZERO_INCLUDE_DIR libprotozero-dev)

find_path(ISAL_INCLUDE_DIR isa-l/crc.h)
find_library(ISAL_LIBRARY isal)
tensorkeep_require(ISAL_INCLUDE_DIR libisal-dev)
tensorkeep_require(ISAL_LIBRARY libisal-dev)

find_path(XXHASH_INCLUDE_DIR xxhash.h)
find_library(XXHASH_LIBRARY xxhash)
tensorkeep_require(XXHASH_INCLUDE_DIR libxxhash-dev)
tensorkeep_require(XXHASH_LIBRARY libxxhash-dev)
if(XXHASH_LIBRARY)
  # Only builds for x86 have it, and not all of those.
  include(CheckCXXSymbolExists)
  set(CMAKE_REQUIRED_INCLUDES ${XXHASH_INCLUDE_DIR})
  set(CMAKE_REQUIRED_LIBRARIES ${XXHASH_LIBRARY})
  check_cxx_symbol_exists(XXH3_128bits_dispatch xxh_x86dispatch.h XXHASH_HAS_DISPATCH)
  unset(CMAKE_REQUIRED_INCLUDES)
  unset(CMAKE_REQUIRED_LIBRARIES)
endif()

find_path(RE2_INCLUDE_DIR re2/re2.h)
find_library(RE2_LIBRARY re2)
tensorkeep_require(RE2_INCLUDE_DIR libre2-dev)
tensorkeep_require(RE2_LIBRARY libre2-dev)

find_path(MINIZIP_INCLUDE_DIR minizip/unzip.h)
find_library(MINIZIP_LIBRARY minizip)
tensorkeep_require(MINIZIP_INCLUDE_DIR libminizip-dev)
tensorkeep_require(MINIZIP_LIBRARY libminizip-dev)

find_path(ZLIB_INCLUDE_DIR zlib.h)
find_library(ZLIB_LIBRARY z)
tensorkeep_require(ZLIB_INCLUDE_DIR zlib1g-dev)
tensorkeep_require(ZLIB_LIBRARY zlib1g-dev)

# Only its tar reader is used. From the static library that is 150 KB; the shared one loads a dozen others, ICU included.
find_path(LIBARCHIVE_INCLUDE_DIR archive_entry.h)
find_library(LIBARCHIVE_LIBRARY NAMES libarchive.a archive)
tensorkeep_require(LIBARCHIVE_INCLUDE_DIR libarchive-dev)
tensorkeep_require(LIBARCHIVE_LIBRARY libarchive-dev)

find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/table.h)
tensorkeep_require(FLATBUFFERS_INCLUDE_DIR libflatbuffers-dev)

add_library(tensorkeep_format_headers INTERFACE IMPORTED)
target_include_directories(tensorkeep_format_headers
  INTERFACE ${MINIZIP_INCLUDE_DIR} ${ZLIB_INCLUDE_DIR} ${LIBARCHIVE_INCLUDE_DIR} ${FLATBUFFERS_INCLUDE_DIR})
set(tensorkeep_format_libraries
  ${MINIZIP_LIBRARY} ${ZLIB_LIBRARY} ${LIBARCHIVE_LIBRARY} $<BUILD_INTERFACE:tensorkeep_format_headers>)

find_package(Snappy QUIET)
tensorkeep_require(Snappy_FOUND libsnappy-dev)

find_package(fmt QUIET)
tensorkeep_require(fmt_FOUND libfmt-dev)

find_package(nlohmann_json QUIET)
tensorkeep_require(nlohmann_json_FOUND nlohmann-json3-dev)

find_package(CLI11 QUIET)
tensorkeep_require(CLI11_FOUND libcli11-dev)

find_package(OpenSSL QUIET COMPONENTS Crypto)
tensorkeep_require(OpenSSL_FOUND libssl-dev)

if(TENSORKEEP_TESTS)
  find_package(GTest QUIET CONFIG)
  tensorkeep_require(GTest_FOUND libgmock-dev)
  find_package(rapidcheck QUIET)
  tensorkeep_require(rapidcheck_FOUND librapidcheck-dev)
endif()

unset(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH)

if(missing_packages)
  list(REMOVE_DUPLICATES missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "Build dependencies are missing. On Debian or Ubuntu:\n  apt-get install ${missing_packages}")
endif()
