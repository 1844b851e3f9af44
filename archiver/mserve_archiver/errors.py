"""The one error that this package raises."""


class ArchiveError(Exception):
    """An archive cannot be written or read. The message gives the cause and the fix."""
