/* tensorkeep for C99, and for any language that can call C. docs/c.md has examples.
 *
 * A call that can fail returns a tk_error*: NULL on success, and otherwise an error for the caller to free. After a
 * failure, a pointer that the call was to produce is NULL. No call throws or ends the process. A NULL where a value is
 * needed is a TK_ERROR_INVALID_ARGUMENT; the calls that cannot fail answer it with 0 or NULL.
 *
 * Paths and names end in a NUL. Elements are dense, in row-major order and little-endian, and every `size` is in bytes.
 */
#ifndef TENSORKEEP_C_API_H
#define TENSORKEEP_C_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Errors and warnings */

typedef struct tk_error tk_error;

enum {
  /* A checkpoint, one of its files or a tensor is not there. */
  TK_ERROR_NOT_FOUND = 1,
  /* Stored bytes are damaged, cut short or contradict each other. */
  TK_ERROR_CORRUPT = 2,
  /* What is stored is sound, but differs in dtype or size from what the caller expects. */
  TK_ERROR_MISMATCH = 3,
  /* The call is wrong in itself, or would overwrite what must be kept. */
  TK_ERROR_INVALID_ARGUMENT = 4,
  /* The request is past a stated limit, or beyond what the format can express. */
  TK_ERROR_UNSUPPORTED = 5,
  /* Storage failed or refused. */
  TK_ERROR_IO = 6,
  TK_ERROR_OUT_OF_MEMORY = 7,
  TK_ERROR_OTHER = 8
};

/* One of the values above, or 0 for NULL. Branch on it, and never on the message. */
int32_t tk_error_kind(const tk_error* error);

/* UTF-8 text that is safe to print. It lives as long as the error. */
const char* tk_error_message(const tk_error* error);

void tk_error_free(tk_error* error);

/* Sends the warnings of the whole process to `handler`, or for NULL to standard error, where they go at first. The
 * handler may be called from several threads at once, and must return. Calls that are under way may still use the
 * handler that this one replaces. */
void tk_set_warning_handler(void (*handler)(const char* message, void* context), void* context);

/* Element types, numbered as in TensorFlow's files. One that is narrower than a byte takes a byte, in its low bits. */

enum {
  TK_DTYPE_FLOAT32 = 1,
  TK_DTYPE_FLOAT64 = 2,
  TK_DTYPE_INT32 = 3,
  TK_DTYPE_UINT8 = 4,
  TK_DTYPE_INT16 = 5,
  TK_DTYPE_INT8 = 6,
  TK_DTYPE_STRING = 7,
  TK_DTYPE_COMPLEX64 = 8,
  TK_DTYPE_INT64 = 9,
  TK_DTYPE_BOOL = 10,
  TK_DTYPE_BFLOAT16 = 14,
  TK_DTYPE_UINT16 = 17,
  TK_DTYPE_COMPLEX128 = 18,
  TK_DTYPE_FLOAT16 = 19,
  TK_DTYPE_VARIANT = 21,
  TK_DTYPE_UINT32 = 22,
  TK_DTYPE_UINT64 = 23
  /* The quantized and the narrow types work too, by the numbers in dtype.h. */
};

/* Such as "float32", or "unknown". It lives for ever. */
const char* tk_dtype_name(int32_t dtype);

/* The size of one element. It is 0 for strings, variants and unknown types. */
size_t tk_dtype_size(int32_t dtype);

/* Reading. Any number of threads may share a reader and its tensors. */

typedef struct tk_reader tk_reader;

/* One tensor of a reader. It, and all that it returns, lives until the reader is closed. */
typedef struct tk_tensor tk_tensor;

/* `path` is a checkpoint's prefix or one of its files, a training folder (meaning its latest checkpoint), a SavedModel
 * or a file of any other format that tensorkeep reads. No values are read yet. */
tk_error* tk_reader_open(const char* path, tk_reader** reader);

void tk_reader_close(tk_reader* reader);

size_t tk_reader_count(const tk_reader* reader);

/* The tensors are sorted by name. NULL if `index` is past the last. */
const tk_tensor* tk_reader_tensor(const tk_reader* reader, size_t index);

/* Finds a tensor by its stored name, its readable name or its path in the object graph. */
tk_error* tk_reader_find(const tk_reader* reader, const char* name, const tk_tensor** tensor);

/* The stored name. It ends in a NUL but may hold others, so its size is put in `size`, unless that is NULL. */
const char* tk_tensor_name(const tk_tensor* tensor, size_t* size);

/* Such as "dense/kernel", where the stored name is a key of an object checkpoint. */
tk_error* tk_tensor_readable_name(const tk_tensor* tensor, const char** name);

int32_t tk_tensor_dtype(const tk_tensor* tensor);

/* The shape has `rank` sizes, outermost first. A scalar has none. */
size_t tk_tensor_rank(const tk_tensor* tensor);
const int64_t* tk_tensor_shape(const tk_tensor* tensor);

/* The size of the buffer that tk_tensor_read fills. It is 0 for strings and variants. */
uint64_t tk_tensor_size(const tk_tensor* tensor);

/* Fills `buffer`, and checks what it reads against the stored checksums. Unless `dtype` and `size` are exactly the
 * tensor's, it fails with TK_ERROR_MISMATCH and leaves the buffer alone. After other failures the buffer holds nothing
 * that can be used. */
tk_error* tk_tensor_read(const tk_tensor* tensor, int32_t dtype, void* buffer, size_t size);

/* The same for the box that has the shape `length` and its first corner at `start`. Both have `rank` entries. */
tk_error* tk_tensor_read_part(const tk_tensor* tensor, size_t rank, const int64_t* start, const int64_t* length,
                              int32_t dtype, void* buffer, size_t size);

/* Reads the `count` elements of a tensor of strings or variants. It puts the size of each in `sizes`, and their bytes
 * end to end in `buffer`, whose `size` must be the sum. To learn that sum, first call it with a NULL `buffer`. */
tk_error* tk_tensor_read_strings(const tk_tensor* tensor, size_t count, uint64_t* sizes, char* buffer, size_t size);

/* Writing. One thread at a time may use a writer. Once one of its calls has failed, it will not commit. */

typedef struct tk_writer tk_writer;

/* `path` is a V2 prefix, unless it ends in .safetensors or .npz. Nothing is written before the commit. */
tk_error* tk_writer_create(const char* path, tk_writer** writer);

/* The name and the shape are copied. `data` is not: it must stay valid and unchanged until the commit has returned. */
tk_error* tk_writer_add(tk_writer* writer, const char* name, int32_t dtype, size_t rank, const int64_t* shape,
                        const void* data, size_t size);

/* Adds strings that are laid out as tk_tensor_read_strings gives them. They are copied. */
tk_error* tk_writer_add_strings(tk_writer* writer, const char* name, size_t rank, const int64_t* shape,
                                const uint64_t* sizes, const char* data, size_t size);

/* Writes and syncs everything, and replaces any checkpoint at the path in one step: whatever fails, the old one or the
 * new one is whole. A writer commits once. */
tk_error* tk_writer_commit(tk_writer* writer);

/* Does not commit. */
void tk_writer_free(tk_writer* writer);

/* Checkpoints by their path */

/* Checks every tensor, in little memory. If anything is wrong, the message of a TK_ERROR_CORRUPT lists it. Unless it is
 * NULL, `unchecked` gets the number of tensors that have no checksum, so that damage within them cannot be seen. */
tk_error* tk_verify(const char* path, uint64_t* unchecked);

/* The newest checkpoint that the state file of a training folder names, for the caller to free with tk_string_free.
 * If there is none, the call succeeds and `*path` is NULL. */
tk_error* tk_latest_checkpoint(const char* folder, char** path);

void tk_string_free(char* text);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
