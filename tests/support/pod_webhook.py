"""An admission webhook on loopback, for the new pods of one namespace."""

import base64
import contextlib
import http.server
import json
import os
import ssl
import threading
from pathlib import Path

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        review["response"] = {"uid": request["uid"], **self.server.review(request["object"])}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def pod_webhook(namespace, review):
    """`review` gives the response for a pod. The API server takes a moment to begin calling it."""
    directory = Path(os.environ["SANDBOX_DIR"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(directory / "cert.pem", directory / "key.pem")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket, server.review = tls.wrap_socket(server.socket, server_side=True), review
        threading.Thread(target=server.serve_forever, daemon=True).start()
        name, rule = (
            namespace.name,
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]},
        )
        webhook = {
            "name": "pods.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode((directory / "cert.pem").read_bytes()).decode(),
            },
            "rules": [rule | {"operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        }
        namespace.api.call("POST", WEBHOOKS, {"metadata": {"name": name}, "webhooks": [webhook]})
        try:
            yield
        finally:
            namespace.api.call("DELETE", f"{WEBHOOKS}/{name}")
            server.shutdown()
