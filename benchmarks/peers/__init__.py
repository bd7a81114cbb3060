"""The decoders and loaders that torch_rocal is compared with, one a module."""
