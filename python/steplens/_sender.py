"""Sends requests over OTLP/HTTP, and keeps a bounded backlog while the receiver is away."""

from __future__ import annotations

import http.client
import time
from collections import deque
from urllib.parse import urlsplit

from . import _settings
from ._features import warn

# Some 100,000 spans: enough to ride out a restart of the receiver.
MAX_BACKLOG_BYTES = 8 << 20
_RETRYABLE = (429, 502, 503, 504)
# A receiver may ask for a pause. One longer than this would delay the report of a hang too much.
_MAX_PAUSE_SECONDS = 30

# Whether telemetry is sent to a launcher or a server. If it is not, the hook is on only during a recording.
exporting = False


class Sender:
    """It is not safe for concurrent use."""

    def __init__(self) -> None:
        self._backlog: deque[tuple[str, bytes]] = deque()
        self._backlog_bytes = 0
        self._warned = False
        self._problem = ""
        self._resume_at = 0.0
        self._targets = {
            signal: (urlsplit(_settings.url(signal)), _settings.headers(signal)) for signal in ("traces", "logs")
        }

    def add(self, signal: str, request: bytes) -> None:
        self._backlog.append((signal, request))
        self._backlog_bytes += len(request)
        while self._backlog_bytes > MAX_BACKLOG_BYTES:
            self._remove_oldest()
            self._warn_of_loss()

    def send(self, seconds: float, urgent: bool = False, last_chance: bool = False) -> None:
        """Send the backlog in order, for about that long at most. What fails stays for the next call.

        An urgent call, from a process that may be about to die, ignores a pause that the receiver asked for.
        With last_chance, what could not be sent is reported as lost.
        """
        if time.monotonic() < self._resume_at and not urgent:
            return
        deadline = time.monotonic() + seconds
        while self._backlog and (left := deadline - time.monotonic()) > 0:
            try:
                status = self._post(*self._backlog[0], left)
            except (OSError, http.client.HTTPException) as error:
                self._problem = repr(error)
                break
            if status >= 300:
                self._problem = f"HTTP status {status}"
                if status in _RETRYABLE:
                    break
                self._warn_of_loss()
            self._remove_oldest()
        if last_chance and self._backlog:
            self._warn_of_loss()

    def _post(self, signal: str, request: bytes, timeout: float) -> int:
        # A connection for each request, so that no forked worker inherits an idle one.
        url, headers = self._targets[signal]
        host = url.hostname or ""
        if url.scheme == "https":
            import ssl

            authorities, certificate, key = _settings.tls_files(signal)
            context = ssl.create_default_context(cafile=authorities)
            if certificate:
                # With no password, OpenSSL would ask for that of an encrypted key on the job's terminal.
                context.load_cert_chain(certificate, key, password="")
            connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                host, url.port, timeout=timeout, context=context
            )
        else:
            connection = http.client.HTTPConnection(host, url.port, timeout=timeout)
        try:
            path = (url.path or "/") + (f"?{url.query}" if url.query else "")
            connection.request("POST", path, request, {**headers, "Content-Type": "application/x-protobuf"})
            reply = connection.getresponse()
            pause = reply.getheader("Retry-After", "").strip()
            if reply.status in _RETRYABLE and pause.isdecimal():
                self._resume_at = time.monotonic() + min(float(pause), _MAX_PAUSE_SECONDS)
            return reply.status
        finally:
            connection.close()

    def _remove_oldest(self) -> None:
        self._backlog_bytes -= len(self._backlog.popleft()[1])

    def _warn_of_loss(self) -> None:
        if not self._warned:
            self._warned = True
            address = self._targets["traces"][0].netloc.rpartition("@")[2]
            problem = self._problem or "it was too slow"
            if _settings.under_launcher():
                warn(f"some telemetry is lost, since `steplens run` did not take it ({problem}).")
            else:
                warn(f"telemetry for {address} was lost ({problem}). Check that steplens listens there for OTLP/HTTP.")
