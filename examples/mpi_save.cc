// Saves a table whose rows are spread over MPI processes, then loads it back spread by columns.
//
//   mpirun -n 3 example_mpi_save run/model
#include <mpi.h>
#include <tensorkeep/mpi.h>
#include <tensorkeep/reader.h>
#include <tensorkeep/writer.h>

#include <cstdio>
#include <numeric>
#include <vector>

namespace tk = tensorkeep;

namespace {

constexpr std::int64_t kRows = 1000;
constexpr std::int64_t kColumns = 64;

tk::Extent share_of(std::int64_t length, const tk::Collective& group) {
  const std::int64_t start = length * group.rank() / group.size();
  return {start, length * (group.rank() + 1) / group.size() - start};
}

void save_rows(const std::string& path, const std::shared_ptr<tk::Collective>& group) {
  const tk::Extent rows = share_of(kRows, *group);
  std::vector<float> table(rows.length * kColumns);
  std::iota(table.begin(), table.end(), static_cast<float>(rows.start * kColumns));
  const std::vector<float> bias(kColumns, 0.5F);

  tk::Writer writer(path, {.group = group});
  writer.add("table", tk::view_of(table, {rows.length, kColumns}), {.part_of = {{kRows, kColumns}, {rows, {}}}});
  writer.add("bias", tk::view_of(bias));  // Every rank holds it, and one of them writes it.
  writer.commit();
}

void load_columns(const std::string& path, const tk::Collective& group) {
  const tk::Extent columns = share_of(kColumns, group);
  const tk::Tensor table = tk::Reader::open(path).read("table", {{}, columns});
  if (columns.length > 0) {
    std::printf("rank %d has columns from %g to %g\n", group.rank(), table.values<float>().front(),
                table.values<float>().back());
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int status = 0;
  try {
    const std::string path = argc > 1 ? argv[1] : "run/model";
    const std::shared_ptr<tk::Collective> group = tk::mpi_collective();
    save_rows(path, group);
    load_columns(path, *group);
  } catch (const tk::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    status = 1;
  }
  MPI_Finalize();
  return status;
}
