"""`serve`: load a model, and only then open the port."""

import logging
import os
import socket
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import uvicorn

from ..inference.asking import load_pipeline
from .app import build_app
from .guard import Guard
from .image_sources import ImageSources
from .service import Service

KEY_VARIABLE = "LEOFUSION_API_KEY"

logger = logging.getLogger("leofusion")


def serve(model: Any = None, port: int = 8000, **settings: Any) -> None:
    """Answer over HTTP until interrupted. `settings` are those of `prepare_server`."""
    server, listener = prepare_server(model, port, **settings)
    server.run([listener])


def prepare_server(
    model: Any = None,
    port: int = 8000,
    *,
    host: str = "127.0.0.1",
    public: bool = False,
    max_queue: int = 64,
    max_request_mb: float = 32,
    allow_urls: bool = False,
    allow_files: str | Path | None = None,
    **settings: Any,
) -> tuple[uvicorn.Server, socket.socket]:
    """A server that is ready to run, and its socket, which is bound but does not listen yet.

    Clients must send the key that `LEOFUSION_API_KEY` holds, if it is set.

    Args:
        model: An ensemble, a LEO or any Hub VLM; by default the packaged ensemble.
        public: Serve beyond this machine without a key.
        max_queue: The most requests under way; any further one gets a 429.
        max_request_mb: The largest request, with the images that it names.
        allow_urls: Fetch images from http and https addresses: any that this machine can reach.
        allow_files: A folder that requests may name images in.
        settings: Those of `V3FusionPipeline`.
    """
    if max_queue < 1 or not max_request_mb > 0 or not 0 <= port < 2**16:
        raise ValueError("max_queue and max_request_mb must be above 0, and the port below 65536.")
    if (key := os.environ.get(KEY_VARIABLE)) is not None and not (key := key.strip()):
        raise ValueError(f"{KEY_VARIABLE} is empty; give it a key, or unset it to serve without one.")
    limit = int(max_request_mb * 2**20)
    sources, listener = ImageSources(limit, allow_urls, allow_files), _bind(host, port)
    address, port = listener.getsockname()[:2]
    is_local = ip_address(address).is_loopback
    try:
        if not (is_local or key or public):
            raise ValueError(f"Anyone who can reach {host} could use it: set {KEY_VARIABLE}, or pass --public.")
        service = Service(load_pipeline(model, **settings))
    except BaseException:
        listener.close()
        raise
    app = Guard(build_app(service, sources), key, limit, max_queue, local_names_only=is_local and not key)
    logger.info(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}")
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=30)), listener


def _bind(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a port in use is found at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise OSError(f"Cannot serve on {host}, port {port}: {error.strerror}.") from None
    return listener
