"""The node's side of a DRA driver that prepares any claim, and adds nothing to the container.

A kubelet starts no pod with a claim until such a plug-in has answered it over gRPC. Each socket
serves one kind of answer, so no header has to be read.
"""

import contextlib
import os
import pathlib
import socket
import socketserver
import struct
import threading

_DATA, _HEADERS, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 4, 6, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_PREFACE_BYTES = 24


def _frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def _header(name, value):
    return b"\0" + bytes([len(name)]) + name + bytes([len(value)]) + value


def _field(number, value):
    assert len(value) < 128, "its length must fit one byte"
    return bytes([number << 3 | 2, len(value)]) + value


def _fields(message):
    """Of a protobuf message that holds only short strings and messages."""
    while message:
        size, start = message[1], 2
        if size >= 128:
            size, start = size - 128 + (message[2] << 7), 3
        yield message[0] >> 3, message[start : start + size]
        message = message[start + size :]


class _Calls(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.connections.append(self.request)
        self.rfile.read(_PREFACE_BYTES)
        self.wfile.write(_frame(_SETTINGS, 0, 0))
        while len(head := self.rfile.read(9)) == 9:
            kind, flags, stream = struct.unpack(">BBI", head[3:])
            payload = self.rfile.read(int.from_bytes(head[:3]))
            if kind in (_SETTINGS, _PING) and not flags & _ACK:
                self.wfile.write(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
            elif kind == _DATA and payload:
                answer = self.server.answer(payload[5:])
                opening = _header(b":status", b"200") + _header(
                    b"content-type", b"application/grpc"
                )
                self.wfile.write(
                    _frame(_WINDOW_UPDATE, 0, 0, len(payload).to_bytes(4))
                    + _frame(_HEADERS, _END_HEADERS, stream, opening)
                    + _frame(_DATA, 0, stream, b"\0" + len(answer).to_bytes(4) + answer)
                    + _frame(
                        _HEADERS, _END_HEADERS | _END_STREAM, stream, _header(b"grpc-status", b"0")
                    )
                )


@contextlib.contextmanager
def _serving(directory, name, answer):
    folder = os.open(directory, os.O_PATH)  # a socket's path may have only 107 bytes
    server = socketserver.ThreadingUnixStreamServer(f"/proc/self/fd/{folder}/{name}", _Calls)
    server.answer, server.connections, server.daemon_threads = answer, [], True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        (directory / name).unlink()
        server.shutdown()
        for connection in server.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        server.server_close()
        os.close(folder)


def _prepare(request):
    """To prepare and to unprepare, it names each claim's UID with no error."""
    uids = [dict(_fields(claim))[2] for _, claim in _fields(request)]
    return b"".join(_field(1, _field(1, uid) + _field(2, b"")) for uid in uids)


@contextlib.contextmanager
def on_node(node, driver):
    """Yields an event that is set once the node's kubelet has taken the plug-in on."""
    kubelet = pathlib.Path(os.environ["SANDBOX_DIR"], node, "lib/kubelet")
    endpoint, registered = f"/var/lib/kubelet/plugins/{driver}.sock", threading.Event()

    def register(request):
        if request:  # the kubelet's verdict
            if request == b"\x08\x01":
                registered.set()
            return b""
        info = ("DRAPlugin", driver, endpoint, "v1.DRAPlugin")
        return b"".join(_field(number, text.encode()) for number, text in enumerate(info, 1))

    with (
        _serving(kubelet / "plugins", f"{driver}.sock", _prepare),
        _serving(kubelet / "plugins_registry", f"{driver}.sock", register),
    ):
        yield registered
