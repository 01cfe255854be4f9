"""The page's server, behind the guard of `serve`."""

import socket
from ipaddress import ip_address

try:
    import uvicorn

    from .app import build_app
except ModuleNotFoundError as error:
    raise ImportError(f"Reviewing needs {error.name}: pip install 'leofusion[serve]'") from error

from ..serving.guard import Guard
from ..serving.server import KEY_VARIABLE, api_key, bound_socket
from .session import Session

MAX_REQUEST_BYTES = 2**17
MAX_QUEUE = 16


def listen(host: str, port: int) -> socket.socket:
    """Before any other work, so that a port in use is found at once. A browser that comes early waits."""
    if not 0 <= port < 2**16:
        raise ValueError(f"The port must be below 65536, not {port}.")
    key = api_key()
    listener = bound_socket(host, port)
    if not key and not _is_local(listener):
        listener.close()
        raise ValueError(f"Anyone who can reach {host} could see the pictures and label them: set {KEY_VARIABLE}.")
    listener.listen()
    return listener


def page_server(session: Session, listener: socket.socket) -> uvicorn.Server:
    key = api_key()
    local_names_only = _is_local(listener) and not key
    app = Guard(build_app(session), key, MAX_REQUEST_BYTES, MAX_QUEUE, local_names_only)
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5))


def _is_local(listener: socket.socket) -> bool:
    return ip_address(listener.getsockname()[0]).is_loopback
