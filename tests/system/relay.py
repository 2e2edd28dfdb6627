"""A loopback relay in front of one node, to record, slow, hold or break off its traffic."""

import contextlib
import re
import socket
import threading
import time

# A node names only its data port, so the relay takes the same port at another address.
FRONT = "127.0.0.2"


def start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def shut(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class Relay:
    def __init__(self):
        self._control = socket.create_server((FRONT, 0))
        self._data = None
        self._control_port = None
        # Each connection, with an event that is set while its bytes may pass.
        self._gates = {}
        self._holds_new = False
        self._lock = threading.Lock()
        self.address = f"{FRONT}:{self._control.getsockname()[1]}"
        # Bytes for the node that had to wait.
        self.held_bytes = 0
        self.delay_seconds = 0
        # Once it is a list, it gets the bytes of each direction of each new connection.
        self.recordings = None
        start(self._accept, self._control, lambda: self._control_port)

    def lead_to(self, node):
        data_port = int(re.search(r"pages move on TCP port (\d+)", node.log())[1])
        self._data = socket.create_server((FRONT, data_port))
        start(self._accept, self._data, lambda: data_port)
        self._control_port = int(node.address.rpartition(":")[2])

    def lead_nowhere(self):
        self._control_port = None
        self.refuse_pages()

    def refuse_pages(self):
        """As a firewall does that admits only the control port."""
        shut(self._data)

    def hold(self, new_connections=True):
        """As a pulled cable does. Without `new_connections`, as one dead route does."""
        with self._lock:
            self._holds_new = new_connections
            for gate in self._gates.values():
                gate.clear()

    def release(self):
        """Delivers what was held, however late."""
        with self._lock:
            self._holds_new = False
            for gate in self._gates.values():
                gate.set()

    def reset(self):
        """Breaks every connection, with whatever it had in flight."""
        with self._lock:
            for connection in self._gates:
                shut(connection)

    def close(self):
        self.lead_nowhere()
        shut(self._control)
        self.reset()
        self.release()

    def _accept(self, listener, find_port):
        with listener, contextlib.suppress(OSError):
            while True:
                start(self._serve, listener.accept()[0], find_port())

    def _serve(self, host, port):
        with host, socket.socket() as node:
            if port is None or node.connect_ex(("127.0.0.1", port)) != 0:
                return
            gate = threading.Event()
            with self._lock:
                self._gates[host] = self._gates[node] = gate
                if not self._holds_new:
                    gate.set()
            answers = threading.Thread(target=self._pump, args=(node, host, gate), daemon=True)
            answers.start()
            self._pump(host, node, gate, counted=True)
            answers.join()
            with self._lock:
                del self._gates[host], self._gates[node]

    def _pump(self, source, target, gate, counted=False):
        if records := self.recordings is not None:
            self.recordings.append(recording := bytearray())
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                if records:
                    recording += data
                if counted and not gate.is_set():
                    self.held_bytes += len(data)
                gate.wait()
                if self.delay_seconds:
                    time.sleep(self.delay_seconds)
                target.sendall(data)
        gate.wait()
        shut(target)
