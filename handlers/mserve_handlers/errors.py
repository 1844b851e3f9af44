"""Errors that handlers raise, and errors about handlers."""

CALLED_WITHOUT_DATA = "A function handler is called once with data=None, when the model loads."


class PredictionException(Exception):
    """Fails a request with a status and a message of the handler's choosing.

    Raise it, or return it in place of one result to fail that request without re-running the rest.
    """

    def __init__(self, message: str, error_code: int = 500) -> None:
        super().__init__(message)
        self.message = message
        self.error_code = error_code


class HandlerError(Exception):
    """The handler or its files cannot work as they are. The message gives the cause and the fix."""
