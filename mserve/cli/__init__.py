"""The `mserve` command."""
