"""Times each operation on a resident batch. Start with `python -m benchmarks.operations --help`."""
