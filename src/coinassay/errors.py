"""The errors that users see. Each message names the cause and the remedy."""


class CoinassayError(Exception):
    """A failure that the command line prints without a traceback."""

    exit_code = 1


class InputError(CoinassayError, ValueError):
    """A setting, file or argument that the user has to correct."""

    exit_code = 2


class RejectedError(CoinassayError):
    """The agent did not pass the gate."""

    exit_code = 3


class DivergedError(CoinassayError):
    """Training produced weights or actions that are not finite."""
