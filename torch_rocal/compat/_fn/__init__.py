"""The functions that `fn` lists, by family."""
