"""A package index and a proxy on loopback, as a company has them."""

import base64
import hashlib
import re
import select
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PASSWORD = "hunter2"
AUTHORIZATION = "Basic " + base64.b64encode(f"ci:{PASSWORD}".encode()).decode()
BEHIND_THE_PROXY = "index.invalid"  # no resolver knows it


def make_certificates(folder):
    """Writes ca.pem, and server.pem and client.pem with their keys."""

    def make(name, *options):
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    make("ca", "-addext", "keyUsage=keyCertSign")
    for name in ("server", "client"):
        names = f"subjectAltName=IP:127.0.0.1,DNS:{BEHIND_THE_PROXY}"
        make(name, "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE", "-addext", names)
        with (folder / f"{name}.pem").open("ab") as file:
            file.write((folder / f"{name}.key").read_bytes())


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=b"", kind="text/html"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def _serving(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(64)
        server.handle_error = lambda *arguments: None  # clients hang up on a certificate that they do not trust
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class Index:
    def __init__(self, wheels, certificates=None):
        self.wheels, self.certificates = Path(wheels), certificates
        self.needs_password = False
        self.fault = lambda client, path: None  # a status to answer with
        self.downloads = []  # (the client's name, the wheel's project)

    def answer(self, path, headers):
        client = headers["User-Agent"].partition("/")[0]
        fault = self.fault(client, path)
        if self.needs_password and headers["Authorization"] != AUTHORIZATION:
            return (401,)
        if fault:
            return (fault,)
        _, area, name, *_ = path.split("/")
        if area == "files":
            self.downloads.append((client, name.partition("-")[0]))
            return 200, (self.wheels / name).read_bytes(), "application/octet-stream"
        links = []
        for wheel in self.wheels.glob(f"{re.sub(r'[-.]', '_', name)}-*.whl"):
            digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
            links.append(f'<a href="../../files/{wheel.name}#sha256={digest}">{wheel.name}</a>')
        return 200 if links else 404, "\n".join(["<!DOCTYPE html>", *links]).encode()

    @contextmanager
    def serving(self, needs_client_certificate=False):
        """Yields the port. It speaks HTTPS if it has certificates."""
        index, tls = self, None

        class Pages(Handler):
            def do_GET(self):
                self.reply(*index.answer(self.path, self.headers))

            do_HEAD = do_GET

        if self.certificates:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.certificates / "ca.pem")
            tls.load_cert_chain(self.certificates / "server.pem")
            tls.verify_mode = ssl.CERT_REQUIRED if needs_client_certificate else ssl.CERT_NONE
        with _serving(Pages, tls) as port:
            yield port


def proxy_to(port):
    """Asks for a password, and leads only to that port on loopback. Yields its own port."""

    class Tunnel(Handler):
        def do_CONNECT(self):
            if self.headers["Proxy-Authorization"] != AUTHORIZATION:
                return self.reply(407)
            with socket.create_connection(("127.0.0.1", port)) as index, suppress(OSError):
                self.send_response(200)
                self.end_headers()
                other_end = {index: self.connection, self.connection: index}
                while True:
                    ready = select.select(other_end, [], [])[0][0]
                    data = ready.recv(1 << 16)
                    if not data:
                        return None
                    other_end[ready].sendall(data)
            return None

    return _serving(Tunnel)
