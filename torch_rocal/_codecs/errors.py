"""The error for a sample that cannot be read or decoded."""


class DecodeError(OSError):
    """A sample could not be read or decoded.

    It is an `OSError`, as Pillow's own errors are. The loader's `on_error` can skip or replace such samples.

    Attributes:
        sample: The name of the sample, such as its path.
        cause: What is wrong with it.
    """

    sample = ""
    cause = ""


def decode_error(sample: str, cause: str) -> DecodeError:
    error = DecodeError(f"{sample}: {cause}")
    error.sample, error.cause = sample, cause
    return error
