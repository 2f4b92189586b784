"""A stand-in for UFM on loopback: its REST interface over TLS, and its telemetry over plain HTTP.

The records have the fields that published clients of UFM read. No answer of a real UFM was at hand.
"""

import json
import ssl
import subprocess
import threading
import zlib
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "k3Yq8ZsecretTokenw1"
COLUMNS = ("SymbolErrorCounterExtended", "LinkDownedCounterExtended", "PortXmitWaitExtended")


def certificate(folder):
    """For 127.0.0.1, signed by itself."""
    key, public = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=ufm -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", public], check=True, capture_output=True)
    return public, key


class Ufm(ExitStack):
    """cables are (name, port, name, port). guids has each adapter's, and all other names are switches."""

    def __init__(self, folder, cables, guids):
        super().__init__()
        self.cables, self.guids, self.folder = list(cables), guids, folder
        self.speeds, self.counters = {}, {}  # by (name, port)
        self.requests, self.instead = [], None  # a function of the handler that answers in UFM's place

    def guid(self, name):
        return f"{self.guids.get(name) or zlib.crc32(name.encode()):016x}"

    def _end(self, side, name, port):
        host = name in self.guids
        return {
            f"{side}_guid": f"{self.guids[name] >> 8 << 8:016x}"
            if host
            else self.guid(name),  # its first adapter's
            f"{side}_port": str(port),
            f"{side}_port_dname": f"HCA-1/{port}" if host else str(port),
            f"{side}_port_node_description": "localhost mlx5_0" if host else f"{name}:{port}",
        }

    def links(self):
        return [
            {
                **self._end("source", a, a_port),
                **self._end("destination", b, b_port),
                "width": "4x",
                "severity": "Info",
                "name": f"{self.guid(a)}_{a_port}:{self.guid(b)}_{b_port}",
            }
            for a, a_port, b, b_port in self.cables
        ]

    def _ends(self):
        return [end for cable in self.cables for end in (cable[:2], cable[2:])]

    def ports(self):
        return [
            {"guid": self.guid(name), "number": port, "active_speed": self.speeds.get((name, port), "NDR")}
            for name, port in self._ends()
        ]

    def telemetry(self):
        rows = [["timestamp", "source_id", "tag", "Node_GUID", "port_guid", "Port_Number", *COLUMNS]]
        for name, port in self._ends():
            id, counts = f"0x{self.guid(name)}", self.counters.get((name, port), {})
            rows.append([1709652347161873, id, "", id, id, port, *(counts.get(each, 0) for each in COLUMNS)])
        return "".join(",".join(map(str, row)) + "\n" for row in rows)

    def _answer(self, request):
        self.requests.append((request.path, request.headers["Authorization"]))
        pages = {"/ufmRestV3/resources/links": self.links, "/ufmRestV3/resources/ports": self.ports}
        if self.instead:
            self.instead(request)
        elif request.path == "/csv/metrics":
            reply(request, 200, self.telemetry())
        elif request.headers["Authorization"] != f"Basic {TOKEN}":
            reply(request, 401, f"{request.headers['Authorization']} is not known")
        else:
            reply(request, 200, json.dumps(pages[request.path]()))

    def _serve(self, context=None):
        methods = {"do_GET": lambda request: self._answer(request), "log_message": lambda *_: None}
        server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (BaseHTTPRequestHandler,), methods))
        self.enter_context(server)
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.callback(server.shutdown)
        return f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"

    def __enter__(self):
        context, (public, key) = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), certificate(self.folder)
        context.load_cert_chain(public, key)
        (self.folder / "token").write_text(f"{TOKEN}\n")
        self.table = {
            "url": self._serve(context),
            "token_file": str(self.folder / "token"),
            "ca_file": str(public),
            "telemetry": f"{self._serve()}/csv/metrics",
        }
        return self

    def config(self, **changes):
        keys = {**self.table, **changes}
        return "[fabric.ufm]\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items() if value)


def reply(request, status, text, **headers):
    request.send_response(status)
    for name, value in {"Content-Length": len(text.encode()), **headers}.items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(text.encode())
