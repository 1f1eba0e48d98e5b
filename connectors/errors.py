"""The exception that commands report without a traceback."""


class UserError(Exception):
    """An error in options or input. The command prints the message on one line and exits with status 2."""
