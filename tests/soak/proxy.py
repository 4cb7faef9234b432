"""A TCP proxy on loopback whose connections can be cut."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, endpoint):
        self._target = "127.0.0.1", int(endpoint.rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._open = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                self._open.append(client)
                for pair in ((client, server), (server, client)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_copy, args=pair, daemon=True).start()

    def cut(self):
        while self._open:
            _hang_up(self._open.pop())

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        self.cut()


def _copy(source, sink):
    with source, suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
