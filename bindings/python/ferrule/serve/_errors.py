"""How a request is refused."""

import logging

from pydantic import ValidationError

from ferrule import _errors


class RequestError(Exception):
    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def body_for(self, path: str) -> dict[str, object]:
        """In OpenAI's shape under /v1, and elsewhere in that of the Open Inference Protocol."""
        message = str(self).encode(errors="backslashreplace").decode()
        if not path.startswith("/v1/"):
            return {"error": message}
        kind = "server_error" if self.status >= 500 else _KINDS.get(self.status, "invalid_request_error")
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}


_KINDS = {401: "authentication_error", 429: "rate_limit_error"}
_STATUSES: dict[type[Exception], int] = {
    _errors.InvalidArgumentError: 400,
    _errors.InvalidModelError: 400,
    _errors.UnsupportedError: 400,
    _errors.OutOfMemoryError: 413,
    _errors.OverloadedError: 429,
}


def _describe(invalid: ValidationError) -> RequestError:
    problems = invalid.errors(include_url=False, include_input=False)
    unknown = [problem for problem in problems if problem["type"] == "extra_forbidden"]
    # Of a union's complaints, the deepest is from the member that was meant.
    problem = max(unknown or problems, key=lambda each: len(each["loc"]))
    parts = [str(part) for part in problem["loc"] if isinstance(part, int) or not part.endswith("]")]
    param = ".".join(part for part in parts if part not in ("str", "constrained-str")) or None
    if unknown:
        return RequestError(400, f"the parameter '{param}' is not supported", param=param, code="unsupported_parameter")
    return RequestError(400, f"{param or 'the body'}: {problem['msg']}", param=param)


def refusal_or_fault(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, ValidationError):
        return _describe(error)
    if type(error) in _STATUSES:
        return RequestError(_STATUSES[type(error)], str(error))
    # The error's own text may quote the request, and so must not make lines of the log.
    logging.getLogger("ferrule.serve").error("a request has failed: %r", error)
    return RequestError(500, "the server has failed; its log says why")


def check_limit(count: int, limit: int, what: str, param: str | None = None) -> None:
    if count > limit:
        raise RequestError(413, f"the request has {count} {what}, but the limit is {limit}", param=param)
