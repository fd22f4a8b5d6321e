/* Saves a checkpoint that TensorFlow can read, lists it, and reads a part of one tensor back.
 *
 *   cc quickstart.c $(pkg-config --cflags --libs tensorkeep)
 */

#include <stdio.h>
#include <stdlib.h>
#include <tensorkeep/c_api.h>

static void check(tk_error* error) {
  if (error != NULL) {
    fprintf(stderr, "%s\n", tk_error_message(error));
    tk_error_free(error);
    exit(EXIT_FAILURE);
  }
}

int main(void) {
  const float kernel[] = {0, 1, 2, 3, 4, 5};
  const int64_t shape[] = {3, 2};
  const int64_t step = 7;

  tk_writer* writer;
  check(tk_writer_create("run/model", &writer));
  check(tk_writer_add(writer, "dense/kernel", TK_DTYPE_FLOAT32, 2, shape, kernel, sizeof kernel));
  check(tk_writer_add(writer, "global_step", TK_DTYPE_INT64, 0, NULL, &step, sizeof step));
  check(tk_writer_commit(writer));
  tk_writer_free(writer);

  check(tk_verify("run/model", NULL));

  tk_reader* reader;
  check(tk_reader_open("run/model", &reader));
  for (size_t index = 0; index < tk_reader_count(reader); ++index) {
    const tk_tensor* tensor = tk_reader_tensor(reader, index);
    printf("%s: %s\n", tk_tensor_name(tensor, NULL), tk_dtype_name(tk_tensor_dtype(tensor)));
  }

  const tk_tensor* stored;
  const int64_t start[] = {2, 0};
  const int64_t length[] = {1, 2};
  float row[2];
  check(tk_reader_find(reader, "dense/kernel", &stored));
  check(tk_tensor_read_part(stored, 2, start, length, TK_DTYPE_FLOAT32, row, sizeof row));
  printf("last row: %g %g\n", row[0], row[1]);
  tk_reader_close(reader);
  return EXIT_SUCCESS;
}
