"""The command line: one module a command, and the pieces that `bench` measures with."""
