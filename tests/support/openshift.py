"""OpenShift's constraint restricted-v2, as far as it concerns users, on a plain API server.

As there, what a pod leaves unset is filled in, here by a webhook, and what is then outside the
namespace's range is refused, here by a ValidatingAdmissionPolicy.
"""

import base64
import contextlib
import http.server
import json
import os
import pathlib
import ssl
import threading

from tests.e2e.cluster import kubectl, wait_until

# OpenShift's are above a billion, but the sandbox maps only 65536 IDs.
FIRST_USER, LAST_USER = 50000, 59999
GATEWAY = "10.77.0.1"

_REFUSAL = (
    "unable to validate against any security context constraint: [provider restricted-v2:"
    " .containers[0].runAsUser: Invalid value: 1000: must be in the ranges:"
    f" [{FIRST_USER}, {LAST_USER}]]"
)
_POD_CREATION = {
    "apiGroups": [""],
    "apiVersions": ["v1"],
    "operations": ["CREATE"],
    "resources": ["pods"],
}


def _object(kind, name, **body):
    group = "admissionregistration.k8s.io/v1"
    return {"apiVersion": group, "kind": kind, "metadata": {"name": name}, **body}


def _only(namespace):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}


@contextlib.contextmanager
def _applied(*objects):
    listed = {"apiVersion": "v1", "kind": "List", "items": objects}
    kubectl("apply", "-f", "-", stdin=listed)
    try:
        yield
    finally:
        kubectl("delete", "-f", "-", stdin=listed)


def dry_run(namespace, metadata=None, **spec):
    containers = [{"name": "probe", "image": "probe"}]
    pod = {"metadata": {"name": "probe", **(metadata or {})}}
    pod["spec"] = {"containers": containers, **spec}
    return namespace.api.request("POST", f"{namespace.core}/pods", pod, dryRun="All")


def _await_answer(namespace, text, **pod):
    def answer():
        return dry_run(namespace, **pod).text

    wait_until(lambda: text in answer(), answer)


@contextlib.contextmanager
def refusing(namespace, unless, message, **offender):
    """A policy on the namespace's pods. It is in force once it refuses the pod `offender`."""
    rule = {"expression": unless, "message": message, "reason": "Forbidden"}
    spec = {"matchConstraints": {"resourceRules": [_POD_CREATION]}, "validations": [rule]}
    binding = {
        "policyName": namespace.name,
        "validationActions": ["Deny"],
        "matchResources": _only(namespace.name),
    }
    with _applied(
        _object("ValidatingAdmissionPolicy", namespace.name, spec=spec),
        _object("ValidatingAdmissionPolicyBinding", namespace.name, spec=binding),
    ):
        _await_answer(namespace, "ValidatingAdmissionPolicy", **offender)
        yield


class _Assigner(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        spec = request["object"]["spec"]
        shared = spec.setdefault("securityContext", {})
        shared.setdefault("fsGroup", FIRST_USER)
        for container in spec["containers"] + spec.get("initContainers", []):
            if "runAsUser" not in shared:
                container.setdefault("securityContext", {}).setdefault("runAsUser", FIRST_USER)
        patch = json.dumps([{"op": "replace", "path": "/spec", "value": spec}]).encode()
        review["response"] = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        review["response"]["patch"] = base64.b64encode(patch).decode()
        answer = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def _assigning(namespace):
    directory = pathlib.Path(os.environ["SANDBOX_DIR"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "cert.pem", directory / "key.pem")
    with http.server.ThreadingHTTPServer((GATEWAY, 0), _Assigner) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        address = {
            "url": f"https://{GATEWAY}:{server.server_port}",
            "caBundle": base64.b64encode((directory / "cert.pem").read_bytes()).decode(),
        }
        hook = {"name": "scc.example.com", "clientConfig": address, "rules": [_POD_CREATION]}
        hook |= {"admissionReviewVersions": ["v1"], "sideEffects": "None", **_only(namespace.name)}
        try:
            with _applied(_object("MutatingWebhookConfiguration", namespace.name, webhooks=[hook])):
                _await_answer(namespace, str(FIRST_USER))
                yield
        finally:
            server.shutdown()


@contextlib.contextmanager
def user_range(namespace, *, names_the_range=True):
    user = "c.?securityContext.?runAsUser.or(object.spec.securityContext.?runAsUser).orValue(0)"
    rule = (
        f"object.spec.containers.all(c, {user} >= {FIRST_USER} && {user} <= {LAST_USER})"
        f" && object.spec.securityContext.fsGroup == {FIRST_USER}"
    )
    message = _REFUSAL if names_the_range else _REFUSAL.partition(":")[0]
    offender = {"securityContext": {"runAsUser": 1000}}
    with _assigning(namespace), refusing(namespace, rule, message, **offender):
        yield
