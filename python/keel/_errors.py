"""The exceptions. The class tells the cause, and `status` what became of the operation."""


class Error(Exception):
    """An operation has failed.

    `status` and `cause` are names of Keel's statuses. They differ only if `status` is
    "outcome_unknown", which says that the operation may have taken effect.
    """

    status = ""
    cause = ""


class EndpointError(Error, ConnectionError):
    """The endpoint has ended, or could not be connected."""


class ClosedError(EndpointError):
    """Either side has closed the endpoint in order, or the listener or the inbox is closed."""


class TimedOutError(Error, TimeoutError):
    """The timeout has passed."""


class CancelledError(Error):
    """`Request.cancel` has stopped the operation."""


class TruncatedError(Error):
    """The message was longer than the room for it."""


class AccessError(Error):
    """The key is wrong or stale, or does not allow the access."""


class InvalidArgumentError(Error, ValueError):
    """The call was wrong, and did nothing."""


class Crashed(BaseException):
    """Unwinds the task of a simulated worker that has crashed. Let it through."""


_BY_CAUSE: dict[str, type[Error]] = {
    "closed": ClosedError,
    "timed_out": TimedOutError,
    "cancelled": CancelledError,
    "truncated": TruncatedError,
    "invalid_argument": InvalidArgumentError,
    **dict.fromkeys(("invalid_key", "out_of_bounds", "access_denied"), AccessError),
    **dict.fromkeys(
        ("aborted", "peer_failed", "unreachable", "rejected", "protocol_error"), EndpointError
    ),
}


def make(status: str, cause: str, message: str) -> Error:
    error = _BY_CAUSE.get(cause, Error)(message)
    error.status = status
    error.cause = cause
    return error
