// Prints one float32 tensor of a checkpoint from .NET, through the C interface.
//
//   mcs ReadTensor.cs && mono ReadTensor.exe run/model dense/kernel

using System;
using System.IO;
using System.Runtime.InteropServices;

static class ReadTensor {
  const string Library = "tensorkeep_c";
  const UnmanagedType Utf8 = UnmanagedType.LPUTF8Str;
  const int Float32 = 1;

  [DllImport(Library)] static extern IntPtr tk_error_message(IntPtr error);
  [DllImport(Library)] static extern void tk_error_free(IntPtr error);
  [DllImport(Library)] static extern IntPtr tk_reader_open([MarshalAs(Utf8)] string path, out IntPtr reader);
  [DllImport(Library)] static extern void tk_reader_close(IntPtr reader);
  [DllImport(Library)] static extern IntPtr tk_reader_find(IntPtr reader, [MarshalAs(Utf8)] string name, out IntPtr tensor);
  [DllImport(Library)] static extern ulong tk_tensor_size(IntPtr tensor);
  [DllImport(Library)] static extern IntPtr tk_tensor_read(IntPtr tensor, int dtype, [Out] float[] buffer, UIntPtr size);

  static void Check(IntPtr error) {
    if (error != IntPtr.Zero) {
      string message = Marshal.PtrToStringUTF8(tk_error_message(error));
      tk_error_free(error);
      throw new IOException(message);
    }
  }

  static float[] ReadFloats(string path, string name) {
    Check(tk_reader_open(path, out IntPtr reader));
    try {
      Check(tk_reader_find(reader, name, out IntPtr tensor));
      var values = new float[tk_tensor_size(tensor) / sizeof(float)];
      Check(tk_tensor_read(tensor, Float32, values, (UIntPtr)((ulong)values.Length * sizeof(float))));
      return values;
    } finally {
      tk_reader_close(reader);
    }
  }

  static void Main(string[] arguments) {
    Console.WriteLine(string.Join(" ", ReadFloats(arguments[0], arguments[1])));
  }
}
