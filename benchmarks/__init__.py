"""Times torch_rocal beside its peers. Start with `python -m benchmarks.run --help`."""
