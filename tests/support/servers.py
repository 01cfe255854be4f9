"""Servers on loopback: ours in a thread, other people's as processes, and a mock that misbehaves on request."""

import json
import socket
import subprocess
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from leofusion.serving.server import prepare_server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


@contextmanager
def serving(model, **settings):
    server, listener = prepare_server(model, 0, **settings)
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def running(*command):
    """A server that takes `--host` and `--port`, once its `/health` answers."""
    url = f"http://127.0.0.1:{(port := free_port())}"

    def is_up():
        assert process.poll() is None, (log.seek(0), log.read().decode()[-3000:])[1]
        with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
            return True

    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryFile() as log, subprocess.Popen(arguments, stdout=log, stderr=log) as process:
        try:
            wait_until(is_up)
            yield url
        finally:
            process.kill()


def completion(text, tokens=None):
    """`tokens` are pairs of a token and the log-probabilities of its top list, itself among them."""
    entries = [
        {"token": token, "logprob": top[token], "top_logprobs": [{"token": t, "logprob": p} for t, p in top.items()]}
        for token, top in tokens or ()
    ]
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    return {"choices": [choice | {"logprobs": {"content": entries} if entries else None}]}


@contextmanager
def mock(respond):
    """`respond(body)` gives a reply, or a status with headers and a reply, or `None` to hang up.

    Yields the address, and a list of the headers and the body of each request.
    """
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            seen.append((self.headers, body))
            if (reply := respond(body)) is None:
                return
            status, headers, reply = reply if isinstance(reply, tuple) else (200, {}, reply)
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            with suppress(OSError):
                self.send_response(status)
                for header in ({"Content-Type": "application/json", "Content-Length": len(content)} | headers).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()
