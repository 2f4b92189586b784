"""The one kind of error that is shown to a person without a traceback."""


class GateError(Exception):
    """Something could not be done, and the message names the cause."""
