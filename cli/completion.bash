# bash-completion loads this on first use. The command writes the real script from its own options.
source <(tensorkeep completion bash)
