"""How the server says no."""

from collections.abc import Mapping

from starlette.responses import JSONResponse


class Refusal(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers

    @classmethod
    def of_error(cls, error: Exception) -> Refusal:
        """For the error that a job got in place of an event."""
        # Not `isinstance`: a checkpoint's copy of `RowError` is another class.
        if getattr(error, "is_outage", False):
            return cls(503, str(error))
        return cls(400 if isinstance(error, ValueError) else 500, str(error))

    def body(self) -> dict[str, object]:
        """In OpenAI's form, which its clients show."""
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        text = str(self).encode(errors="replace").decode()
        return {"error": {"message": text, "type": kind, "param": None, "code": self.status}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, self.headers)
