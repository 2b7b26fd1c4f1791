"""A real S3 server (SeaweedFS) for tests. Run it only in a private network namespace."""

import contextlib
import dataclasses
import json
import math
import pathlib
import re
import select
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse

ACCESS_KEY = "tester"
SECRET_KEY = "not/a-real+secret"
READ_ONLY_ACCESS_KEY = "reader"
BUCKET = "runs"
REGION = "us-east-1"

_LISTENERS = ["master", "volume", "filer", "s3"]
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /")


@dataclasses.dataclass(frozen=True)
class S3Server:
    endpoint: str  # host:port

    def uri(self, path, access_key=ACCESS_KEY, secret_key=SECRET_KEY, bucket=BUCKET):
        """A pyarrow URI that needs nothing from the environment."""
        secret = urllib.parse.quote(secret_key, safe="")
        options = f"scheme=http&endpoint_override={self.endpoint}&region={REGION}"
        return f"s3://{access_key}:{secret}@{bucket}/{path}?{options}"

    def environment(self):
        """What a process needs for a plain `s3://runs/...` to reach this server."""
        return {
            "AWS_ENDPOINT_URL": f"http://{self.endpoint}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def empty(self, timeout_s=90):
        """Make the bucket anew, since only that gives its space back to the disk at once."""
        _filesystem(self, timeout_s).delete_dir(BUCKET)
        deadline = time.monotonic() + timeout_s
        while not _takes_writes(self):
            if time.monotonic() > deadline:
                raise RuntimeError("SeaweedFS takes no writes")
            time.sleep(0.2)


@contextlib.contextmanager
def serve(directory, address="127.0.0.1", timeout_s=90, *, network=None, most_gib=8, nice=0):
    """Serves BUCKET on the IPv4 `address`, with its data and log under `directory`.

    `network` is the path of the network namespace that has the address, if this one has not.
    A write may stall once, until the server is about 15 s old and has made its volumes.
    """
    weed = shutil.which("weed")
    if weed is None:
        raise RuntimeError("SeaweedFS's `weed` is not on PATH: run `make tools` and use .tools/bin")
    identities = [
        _identity(ACCESS_KEY, ["Admin", "Read", "Write", "List"]),
        _identity(READ_ONLY_ACCESS_KEY, ["Read", "List"]),
    ]
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    flags = [f"{name}.port{suffix}" for name in _LISTENERS for suffix in ("", ".grpc")]
    free = _free_ports("127.0.0.1" if network else address, len(flags))
    ports = dict(zip(flags, free, strict=True))
    command = [
        *("nice", f"--adjustment={nice}"),
        *(("nsenter", f"--net={network}") if network else ()),
        *(weed, "-logtostderr", "server", "-s3", "-dir=.", "-s3.config=s3.json"),
        *(f"-ip={address}", f"-ip.bind={address}", f"-s3.ip.bind={address}"),
        *(f"-{flag}={port}" for flag, port in ports.items()),
        *(
            "-master.telemetry=false",
            "-master.peers=none",
        ),
        f"-master.volumeSizeLimitMB={32 * most_gib}",
        *("-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *("-volume.max=32", "-volume.minFreeSpace=64MiB"),
    ]
    log = directory / "weed.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=directory, stdout=output, stderr=output, start_new_session=bool(nice)
        )
    try:
        if nice and (session := pathlib.Path(f"/proc/{process.pid}/autogroup")).exists():
            session.write_text(str(nice))  # such a kernel heeds `nice` only within a session
        server = S3Server(f"{address}:{ports['s3.port']}")
        deadline = time.monotonic() + timeout_s
        while not _takes_writes(server):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.2)
        yield server
    finally:
        process.kill()
        process.wait()
        for name in _LISTENERS:  # no flag moves these sockets
            port = ports[f"{name}.port.grpc"]
            pathlib.Path(f"/tmp/seaweedfs-{name}-grpc-{port}.sock").unlink(missing_ok=True)


class Link:
    """A way to a server that can be cut. `server` is the same server, reached this way.

    It listens on `address`, by default the server's own, and holds each request for `delay_s`.
    """

    def __init__(self, target, *, delay_s=0, address=None):
        host, _, port = target.endpoint.rpartition(":")
        self._target, self._delay_s, address = (host, int(port)), delay_s, address or host
        self._listener = socket.create_server((address, 0))
        self.server = S3Server(f"{address}:{self._listener.getsockname()[1]}")
        self.bytes_left = math.inf  # in both directions; at zero, every connection is dropped
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, after_bytes=0):
        self.bytes_left = after_bytes

    def mend(self):
        self.bytes_left = math.inf

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(self._target) as server:
            for end in (client, server):  # or the kernel adds a delay of its own
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select([client, server], [], [])[0]:
                    data = source.recv(1 << 20)
                    self.bytes_left -= len(data)
                    if not data or self.bytes_left < 0:
                        return
                    if self._delay_s and source is client and _REQUEST.match(data):
                        time.sleep(self._delay_s)
                    (server if source is client else client).sendall(data)


def _identity(name, actions):
    credentials = [{"accessKey": name, "secretKey": SECRET_KEY}]
    return {"name": name, "credentials": credentials, "actions": actions}


def _free_ports(address, count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((address, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def _filesystem(server, request_timeout_s=None):
    import pyarrow.fs

    return pyarrow.fs.S3FileSystem(
        access_key=ACCESS_KEY,
        secret_key=SECRET_KEY,
        region=REGION,
        endpoint_override=f"http://{server.endpoint}",
        allow_bucket_creation=True,
        allow_bucket_deletion=True,
        request_timeout=request_timeout_s,
        retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )


def _takes_writes(server):
    filesystem = _filesystem(server)
    try:
        filesystem.create_dir(BUCKET)
        with filesystem.open_output_stream(f"{BUCKET}/ready") as stream:
            stream.write(b"ready")
    except OSError:
        return False
    return True
