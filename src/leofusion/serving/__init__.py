"""The HTTP API and the web page."""

try:
    from .server import serve
except ModuleNotFoundError as error:
    raise ImportError(f"Serving needs {error.name}: pip install 'leofusion[serve]'") from error

__all__ = ["serve"]
