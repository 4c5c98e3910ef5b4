"""A real HTTP server on loopback, around a function from a request to a response."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit


@contextmanager
def serve(answer):
    """`answer` returns a status, a body (bytes, or else JSON) and perhaps headers."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url = urlsplit(self.path)
            request = SimpleNamespace(
                method=self.command,
                path=unquote(url.path),
                query=dict(parse_qsl(url.query)),
                raw_query=url.query,
                headers=self.headers,
                body=self.rfile.read(int(self.headers.get("Content-Length", 0))),
            )
            status, body, *headers = answer(request)
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            with suppress(OSError):  # the client may have timed out
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **(headers[0] if headers else {})}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = do_PATCH = do_DELETE = respond

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
