#include "cli/command.h"

int main(int argc, char** argv) { return tensorkeep::cli::run({argv + 1, argv + argc}); }
