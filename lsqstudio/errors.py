"""The exception for invalid input."""


class FitError(ValueError):
    """Raised for data, options or files that cannot be used.

    The message names the cause and, where there is one, the offending row, line or option.

    Examples
    --------
    >>> import lsqstudio
    >>> try:
    ...     lsqstudio.fit([1, 2, 3], [1, 2])
    ... except lsqstudio.FitError as error:
    ...     print(isinstance(error, ValueError))
    True
    """


def describe_os_error(error: OSError) -> str:
    """Return a lowercase phrase for the end of a sentence, such as "permission denied"."""
    return (error.strerror or str(error)).lower()
