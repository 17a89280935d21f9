"""The `longfold` command. Each command imports lazily, so that `--help` is instant."""
