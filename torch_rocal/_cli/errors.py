"""The failure that a command reports as a message instead of a traceback."""


class CommandError(Exception):
    """Something the user can put right. The message says what."""
