#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "conversions.h"
#include "storage/files.h"
#include "url_storage.h"

namespace tensorkeep::python {
namespace {

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void bind_storage_files(nb::module_& module) {
  nb::class_<FileStatus>(module, "FileStatus")
      .def_ro("is_folder", &FileStatus::is_folder)
      .def_ro("size", &FileStatus::size)
      .def_ro("modified", &FileStatus::modified)
      .def_ro("version", &FileStatus::version);

  nb::class_<ListedFile>(module, "ListedFile").def_ro("name", &ListedFile::name).def_ro("status", &ListedFile::status);

  nb::class_<ReadableFile>(module, "ReadableFile")
      .def("status", &ReadableFile::status)
      .def("read", [](const ReadableFile& file, std::uint64_t offset, std::size_t size) {
        std::string bytes(size, '\0');
        {
          const nb::gil_scoped_release released;
          bytes.resize(file.read(offset, bytes));
        }
        return nb::bytes(bytes.data(), bytes.size());
      });

  nb::class_<WritableFile>(module, "WritableFile")
      .def("write",
           [](WritableFile& file, std::uint64_t offset, const nb::bytes& bytes) {
             const std::span span(bytes.c_str(), bytes.size());
             const nb::gil_scoped_release released;
             file.write(offset, span);
           })
      .def("close", &WritableFile::close, WithoutGil())
      .def("version", &WritableFile::version);

  const nb::class_<StorageLock> lock(module, "StorageLock");
}

}  // namespace

/// Besides making URLs work, shows the storage interface as the engine sees it, so that one suite can hold every
/// backend to it.
void bind_storage(nb::module_& module) {
  set_url_resolver(resolve_with_fsspec);

  bind_storage_files(module);
  nb::class_<Storage>(module, "Storage")
      .def_static("of", [](nb::handle path) { return storage_for(path_from_python(path), {}); })
      .def_prop_ro("is_file_system", [](const Storage& storage) { return storage.traits().is_file_system; })
      .def("status", &Storage::status, WithoutGil())
      .def("names", &Storage::list, WithoutGil())
      .def("list_with_status", &Storage::list_with_status, WithoutGil())
      .def("open", &Storage::open, WithoutGil())
      .def("share", &Storage::share, WithoutGil())
      .def("create", &Storage::create, WithoutGil())
      .def("remove", &Storage::remove, WithoutGil())
      .def("make_folder", &Storage::make_folder, WithoutGil())
      .def("try_lock", &Storage::try_lock, WithoutGil())
      .def("try_lock_at_once", &Storage::try_lock_at_once, WithoutGil())
      .def("is_locked", &Storage::is_locked, WithoutGil())
      .def("canonical", &Storage::canonical, WithoutGil());
}

}  // namespace tensorkeep::python
