"""A relay in front of the test's database, which can fall silent or cut a connection."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self.is_silent = False
        self.cuts_after = None
        """Bytes that the server still receives, although its answer is lost."""

        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.cuts_after and self.cuts_after in data:
                    self.cuts_after = None
                    source.shutdown(socket.SHUT_RDWR)
                    target.sendall(data)
                    return
                if not self.is_silent:
                    target.sendall(data)
            target.shutdown(socket.SHUT_WR)
