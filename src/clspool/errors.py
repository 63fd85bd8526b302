"""The errors of the whole library. They live in the lowest layer because every layer raises them."""


class Error(Exception):
    """The base of every error that clspool raises."""


class InvalidJobError(Error, ValueError):
    """The operator cannot compute an exact result for these inputs, arguments or devices."""


class BuildError(Error):
    """A kernel did not compile. The message holds the compiler's."""


class DeviceError(Error):
    """A driver is missing or failed, or a kernel crashed it."""


class JobTimeoutError(Error):
    """The job did not end within its `timeout`."""


class ServerError(Error):
    """A server cannot start or be reached, has refused the client, or has gone."""


class FormatError(Error, ValueError):
    """The data is not a tensor or result that clspool can read or write."""
