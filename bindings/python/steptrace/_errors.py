"""What reading raises, and what it warns of."""


class Error(Exception):
    """A recording could not be read, or an output could not be written."""


class Note(UserWarning):
    """What the tool says beside a result, such as that events were overwritten or that a file is damaged."""
