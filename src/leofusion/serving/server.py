"""`serve`: load a model, and only then open the port."""

import logging
import os
import socket
from ipaddress import ip_address
from pathlib import Path
from typing import Unpack

import uvicorn

from ..inference.asking import ModelSource, load_pipeline
from ..pipelines.member_binding import Members
from ..pipelines.pipeline_v3fusion import PipelineSettings
from .app import build_app
from .guard import Guard
from .image_sources import ImageSources
from .service import Service

KEY_VARIABLE = "LEOFUSION_API_KEY"

logger = logging.getLogger("leofusion")


class ServerSettings(PipelineSettings, total=False):
    """The keyword arguments of `serve`."""

    members: Members | None
    locale: str | None
    host: str
    public: bool
    max_queue: int
    max_request_mb: float
    allow_urls: bool
    allow_files: str | Path | None


def serve(model: ModelSource = None, port: int = 8000, **settings: Unpack[ServerSettings]) -> None:
    """Answer over HTTP. It returns nothing, and only once it is interrupted.

    Clients must send the key that `LEOFUSION_API_KEY` holds, if it is set.

    Args:
        model: An ensemble, a LEO or any Hub VLM; by default the packaged ensemble.
        port: 0 picks a free one.
        members: In place of `model`, an unfitted team.
        locale: How dates and numbers are written, for the typed questions that do not say.
        host: The address to listen on; by default this machine alone.
        public: Serve beyond this machine without a key.
        max_queue: The most requests under way; any further one gets a 429.
        max_request_mb: The largest request, with the images that it names.
        allow_urls: Fetch images from http and https addresses: any that this machine can reach.
        allow_files: A folder that requests may name images in.
        settings: Those of `V3FusionPipeline`.

    Example:
        >>> serve("my-ensemble", port=8080, allow_files="photos")  # the web page is at http://127.0.0.1:8080
    """
    server, listener = prepare_server(model, port, **settings)
    server.run([listener])


def prepare_server(
    model: ModelSource = None,
    port: int = 8000,
    *,
    members: Members | None = None,
    locale: str | None = None,
    host: str = "127.0.0.1",
    public: bool = False,
    max_queue: int = 64,
    max_request_mb: float = 32,
    allow_urls: bool = False,
    allow_files: str | Path | None = None,
    **settings: Unpack[PipelineSettings],
) -> tuple[uvicorn.Server, socket.socket]:
    """From the arguments of `serve`, a server that is ready to run, and its socket: bound, but not listening yet."""
    if max_queue < 1 or not max_request_mb > 0 or not 0 <= port < 2**16:
        raise ValueError("max_queue and max_request_mb must be above 0, and the port below 65536.")
    key = api_key()
    limit = int(max_request_mb * 2**20)
    sources = ImageSources(limit, allow_urls, allow_files)
    listener = bound_socket(host, port)
    address, port = listener.getsockname()[:2]
    is_local = ip_address(address).is_loopback
    try:
        if not (is_local or key or public):
            raise ValueError(f"Anyone who can reach {host} could use it: set {KEY_VARIABLE}, or pass --public.")
        service = Service(load_pipeline(model, members, **settings), locale)
    except BaseException:
        listener.close()
        raise
    app = Guard(build_app(service, sources), key, limit, max_queue, local_names_only=is_local and not key)
    url_host = f"[{host}]" if ":" in host else host
    logger.info(f"Serving at http://{url_host}:{port}")
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=30)
    return uvicorn.Server(config), listener


def api_key() -> str | None:
    if KEY_VARIABLE not in os.environ:
        return None
    key = os.environ[KEY_VARIABLE].strip()
    if not key:
        raise ValueError(f"{KEY_VARIABLE} is empty; give it a key, or unset it to serve without one.")
    return key


def bound_socket(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a port in use is found at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise OSError(f"Cannot serve on {host}, port {port}: {error.strerror}.") from None
    return listener
