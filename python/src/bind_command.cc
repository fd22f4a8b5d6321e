#include "bindings.h"
#include "cli/command.h"
#include "conversions.h"

namespace tensorkeep::python {

void bind_command(nb::module_& module) {
  module.def(
      "run_command",
      [](const nb::list& arguments) {
        std::vector<std::string> words;
        for (const nb::handle argument : arguments) {
          words.push_back(path_from_python(argument));
        }
        const nb::gil_scoped_release unlocked;
        return cli::run(words);
      },
      nb::arg("arguments"));
}

}  // namespace tensorkeep::python
