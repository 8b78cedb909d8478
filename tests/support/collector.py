"""A collector of OTLP traces, which decodes them with OpenTelemetry's own package."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import table, until
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from ports import reserve_port


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    resource: dict
    raw: object


def value(given):
    held = getattr(given, given.WhichOneof("value"))
    return [value(each) for each in held.values] if given.HasField("array_value") else held


def attributes(owner):
    return {pair.key: value(pair.value) for pair in owner.attributes}


class Collector(ThreadingHTTPServer):
    """While `answering` is clear, the collector accepts requests but does not answer them."""

    def __init__(self):
        super().__init__(("127.0.0.1", reserve_port()), Handler)
        self.spans, self.requests, self.answering = [], [], threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def config(self, **fields):
        return table("[traces]", url=f"http://127.0.0.1:{self.server_port}", **fields)

    def of_run(self, run_id):
        def found():
            return [s for s in self.spans if s.attributes.get("ghostswarm.run.id") == run_id]

        (span,) = until(found)
        return span

    def below(self, parent):
        return [s for s in self.spans if (s.trace, s.parent) == (parent.trace, parent.id)]

    def handle_error(self, request, client_address):
        pass

    def close(self):
        self.answering.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers, body))
        self.server.answering.wait(60)
        self.server.spans += [
            Span(span.name, *ids, attributes(span), attributes(batch.resource), span)
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in batch.scope_spans
            for span in scope.spans
            for ids in [(span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex())]
        ]
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
