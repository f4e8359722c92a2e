"""The loopback HTTP server from which page.html fetches requests and to which it posts replies."""

import contextlib
import hmac
import math
import queue
import threading
import time
from enum import Enum
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from urllib.parse import urlsplit

from blendcheck.runners.browser.address import LOOPBACK_ADDRESS, PageAddress
from blendcheck.runners.progress import SharedProgress

MAX_REQUEST_BYTES = 64 << 20  # The largest reply, a batch of RGBA32F reads, is a few megabytes.
_ATTACH_TIMEOUT_SECONDS = 3.0
_CHUNK_BYTES = 1 << 16  # Each transferred chunk counts as progress, so that a slow link does not cause a timeout.
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; worker-src blob:"
)


class PageEvent(Enum):
    CONNECTED = "a tab has connected"
    DISCONNECTED = "the connected tab was closed or is reloading"


class PageServer(ThreadingHTTPServer):
    """Serves one attached tab at a time. A request remains pending until a tab posts its reply."""

    daemon_threads = True

    def __init__(self, address: PageAddress, progress: SharedProgress) -> None:
        super().__init__((LOOPBACK_ADDRESS, address.port), _Handler)
        self.token = address.token
        self.url = f"http://{LOOPBACK_ADDRESS}:{self.server_port}/{self.token}/"
        self.progress = progress
        self.last_heartbeat_time = -math.inf  # The page sends heartbeats only while it executes commands.
        self.events: queue.Queue[bytes | PageEvent] = queue.Queue()  # A `bytes` item is the body of a reply.
        self._condition = threading.Condition()
        self._attached_tab_id: str | None = None
        self._request: bytes | None = None
        self._is_request_delivered = False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def send_request(self, request: bytes) -> None:
        with self._condition:
            self._request = request
            self._is_request_delivered = False
            self._condition.notify_all()

    def send_final_request(self, request: bytes, timeout: float) -> None:
        """Send `request`, and wait up to `timeout` seconds for the reply or for the tab to disconnect."""
        self.send_request(request)
        with self._condition:
            self._condition.wait_for(lambda: self._request is None or self._attached_tab_id is None, timeout)

    def attach_tab(self, tab_id: str) -> bool:
        """Attach `tab_id`, and return False if another tab is still attached after `_ATTACH_TIMEOUT_SECONDS`.

        The wait is for a reloaded page, which can connect before the disconnection of its predecessor is detected.
        """
        with self._condition:
            if not self._condition.wait_for(lambda: self._attached_tab_id is None, _ATTACH_TIMEOUT_SECONDS):
                return False
            self._attached_tab_id = tab_id
            self.events.put(PageEvent.CONNECTED)
            return True

    def detach_tab(self) -> None:
        with self._condition:
            self._attached_tab_id = None
            self.events.put(PageEvent.DISCONNECTED)
            self._condition.notify_all()

    def exchange_messages(self, tab_id: str, reply: bytes) -> bytes | None:
        """Queue a non-empty `reply`, and wait for the next request. Return None if `tab_id` is not the attached tab."""
        with self._condition:
            if reply and tab_id == self._attached_tab_id and self._is_request_delivered:
                self._request = None
                self._condition.notify_all()
                self.events.put(reply)
            self._condition.wait_for(lambda: self._request or tab_id != self._attached_tab_id)
            if tab_id != self._attached_tab_id:
                return None
            self._is_request_delivered = True
            return self._request

    def handle_error(self, request: object, client_address: object) -> None:
        """Ignore connection errors. The keepalive request detects a closed tab or browser."""


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *arguments: object) -> None:
        """Disable request logging, because request paths contain the token."""

    def _send_http_response(
        self, status: HTTPStatus, body: bytes = b"", content_type: str = "application/octet-stream"
    ) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _CONTENT_SECURITY_POLICY)
        self.send_header("Cache-Control", "no-store")
        self.send_header("Referrer-Policy", "no-referrer")
        self.end_headers()
        for start in range(0, len(body), _CHUNK_BYTES):
            self.wfile.write(body[start : start + _CHUNK_BYTES])
            self.server.progress.step_count += 1
        self.close_connection = status is not HTTPStatus.OK

    def _read_body(self, size: int) -> bytes:
        """Read the request body. The result is shorter than `size` if the connection closes early."""
        body = bytearray()
        while chunk := self.rfile.read(min(size - len(body), _CHUNK_BYTES)):
            body += chunk
            self.server.progress.step_count += 1
        return bytes(body)

    def _get_authorized_resource(self) -> str | None:
        """Return the path after the token, or None if the token is incorrect or Host is not a loopback name.

        The port in the Host header is ignored, because the connection may be forwarded.
        """
        token, _, resource = urlsplit(self.path).path[1:].partition("/")
        is_loopback_host = urlsplit(f"//{self.headers.get('Host', '')}").hostname in ("127.0.0.1", "localhost", "::1")
        return (
            resource if is_loopback_host and hmac.compare_digest(token.encode(), self.server.token.encode()) else None
        )

    def _redirect_to_page(self) -> None:
        self.send_response(HTTPStatus.FOUND)
        self.send_header("Location", f"/{self.server.token}/")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _serve_keepalive(self, tab_id: str) -> None:
        """Attach `tab_id` and leave the response unfinished. Detach the tab when it closes the connection."""
        if not self.server.attach_tab(tab_id):
            self._send_http_response(HTTPStatus.CONFLICT)
            return
        self.close_connection = True
        with contextlib.suppress(OSError):
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "application/octet-stream")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(b" ")
            self.rfile.read(1)
        self.server.detach_tab()

    def do_GET(self) -> None:
        resource = self._get_authorized_resource()
        if resource == "" and not urlsplit(self.path).path.endswith("/"):
            self._redirect_to_page()
        elif resource == "":
            page = files("blendcheck.runners.browser").joinpath("page.html").read_bytes()
            self._send_http_response(HTTPStatus.OK, page, "text/html; charset=utf-8")
        elif resource == "heartbeat":
            self.server.last_heartbeat_time = time.monotonic()
            self._send_http_response(HTTPStatus.OK)
        elif resource == "keepalive":
            self._serve_keepalive(urlsplit(self.path).query)
        else:
            self._send_http_response(HTTPStatus.FORBIDDEN)

    def do_POST(self) -> None:
        content_length = self.headers.get("Content-Length", "")
        if self._get_authorized_resource() != "next":
            self._send_http_response(HTTPStatus.FORBIDDEN)
            return
        if not content_length.isdecimal() or int(content_length) > MAX_REQUEST_BYTES:
            self._send_http_response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            return
        reply = self._read_body(int(content_length))
        is_complete = len(reply) == int(content_length)
        request = self.server.exchange_messages(urlsplit(self.path).query, reply) if is_complete else None
        if request is None:
            self._send_http_response(HTTPStatus.CONFLICT)
            return
        self._send_http_response(HTTPStatus.OK, request)
