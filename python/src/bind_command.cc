#include "bindings.h"
#include "cli/command.h"
#include "conversions.h"

namespace tensorkeep::python {

void bind_command(nb::module_& module) {
  module.def(
      "run_command",
      [](const nb::list& arguments) {
        const std::vector<std::string> words = texts_from_python(arguments, path_from_python);
        const nb::gil_scoped_release unlocked;
        return cli::run(words);
      },
      nb::arg("arguments"));
}

}  // namespace tensorkeep::python
