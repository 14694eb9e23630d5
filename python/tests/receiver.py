"""An OTLP/HTTP receiver that decodes with OpenTelemetry's own protobuf classes."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def plain(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [plain(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return attributes(value.kvlist_value.values)
    return kind and getattr(value, kind)


def attributes(pairs):
    return {pair.key: plain(pair.value) for pair in pairs}


class Receiver:
    def __init__(self, tls=None):
        self.spans, self.events, self.headers = [], [], []
        # The statuses of the next replies.
        self.refusals = []
        self._changed = threading.Condition()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = receiver.refusals.pop(0) if receiver.refusals else 200
                if status == 200:
                    receiver._take(self.path, body, self.headers)
                self.send_response(status)
                self.send_header("Content-Length", "0")
                if status == 429:
                    self.send_header("Retry-After", "30")
                self.end_headers()

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def _take(self, path, body, headers):
        def record(item, name, group, scope):
            return SimpleNamespace(
                name=name,
                raw=item,
                scope=scope.scope.name,
                attributes=attributes(item.attributes),
                resource=attributes(group.resource.attributes),
            )

        with self._changed:
            self.headers.append(headers)
            if path == "/v1/traces":
                for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                    self.spans += [record(s, s.name, group, scope) for scope in group.scope_spans for s in scope.spans]
            elif path == "/v1/logs":
                for group in ExportLogsServiceRequest.FromString(body).resource_logs:
                    for scope in group.scope_logs:
                        self.events += [record(e, e.event_name, group, scope) for e in scope.log_records]
            self._changed.notify_all()

    def named(self, name):
        return [item for item in self.spans + self.events if item.name == name]

    def wait_for(self, condition):
        with self._changed:
            assert self._changed.wait_for(condition, timeout=240), "nothing like that arrived"
