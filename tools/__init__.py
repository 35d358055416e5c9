"""The `caffe-py` command: a module for each subcommand."""
