"""A TCP relay between one client and its store, which can fail as networks do."""

import contextlib
import socket
import threading
import time


class Relay:
    def __init__(self, target, delay=0):
        """`delay` is added in each direction."""
        self.target, self.delay = target, delay
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.requests_pass, self.replies_pass = threading.Event(), threading.Event()
        """What is sent while one is clear arrives once it is set, even if its sender left."""
        self.sockets = set()
        self.refusals = 0
        """How many of the next connections to close at once."""
        self.heal()
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.reset()
        self.heal()

    def cut(self):
        self.requests_pass.clear()
        self.replies_pass.clear()

    def heal(self):
        self.requests_pass.set()
        self.replies_pass.set()

    def reset(self):
        for each in list(self.sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(
                    target=self.serve, args=self.listener.accept()[:1], daemon=True
                ).start()

    def serve(self, client):
        if self.refusals:
            self.refusals -= 1
            return client.close()
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.target)) as server,
        ):
            self.sockets |= {client, server}
            replies = threading.Thread(
                target=self.copy, args=(server, client, self.replies_pass), daemon=True
            )
            replies.start()
            self.copy(client, server, self.requests_pass)
            replies.join()
            self.sockets -= {client, server}

    def copy(self, source, sink, passes):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                time.sleep(self.delay)
                passes.wait()
                sink.sendall(data)
        passes.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
