"""pyarrow's own client for Google Cloud Storage, against a server that refuses everything."""

import http.server
import json
import threading

import pytest

from trainshed.checkpoints import (
    Retention,
    Storage,
    StorageUnreachableError,
    StorageUnwritableError,
    arrow,
)
from trainshed.checkpoints.commit.run import Run


@pytest.fixture
def refusing(offline):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.dumps({"error": server.error}).encode()
            self.send_response(server.error["code"])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.do_GET()

    def storage(code, message):
        server.error = {"code": code, "message": message}
        options = f"scheme=http&endpoint_override=127.0.0.1:{server.server_port}"
        return Storage.at(f"gs://anonymous@mistyped/runs?{options}", "run")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield storage
        server.shutdown()


def test_a_mistyped_bucket_is_named(refusing):
    storage = refusing(404, "The specified bucket does not exist.")
    with pytest.raises(StorageUnwritableError, match="there is no bucket 'mistyped'"):
        Run(storage, Retention())


def test_an_outage_is_named_before_the_client_has_tried_for_a_quarter_of_an_hour(
    refusing, monkeypatch
):
    monkeypatch.setattr(arrow, "RETRY_DELAYS_S", ())
    monkeypatch.setattr(arrow, "GCS_RETRY_LIMIT_S", 1)
    with pytest.raises(StorageUnreachableError, match="cannot read gs://mistyped/runs/run"):
        Run(refusing(503, "Backend Error"), Retention())
