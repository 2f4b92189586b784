"""Asks UFM for its links and its telemetry. The token goes only to the configured address, over verified TLS."""

from __future__ import annotations

import http.client
import queue
import re
import ssl
import threading
import time
from collections.abc import Collection
from contextlib import closing
from urllib.parse import urlsplit

from gate.config.fabric import UfmTable
from gate.config.foreign import parse_json
from gate.fabric.counters import Totals
from gate.fabric.map import FabricMap
from gate.fabric.textfile import parse_file
from gate.fabric.ufm import parse_links, parse_telemetry
from gate.model.errors import GateError

SIZE_LIMIT = 512 << 20  # of one answer


def _token(text: str) -> str:
    if not re.fullmatch("[!-~]{1,4096}", text.strip()):
        raise GateError("it must hold UFM's token, and nothing else")
    return text.strip()


def _fetch(url: str, ca_file: str | None, headers: dict[str, str], seconds: float) -> bytes:
    """Unlike urllib, http.client follows no redirect and uses no proxy."""
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=seconds)
    if address.scheme == "https":
        try:
            context = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise GateError(f"fabric.ufm.ca_file: {ca_file}: {error.strerror}") from None
        connection = http.client.HTTPSConnection(address.netloc, timeout=seconds, context=context)
    with closing(connection):
        connection.request("GET", url.partition(address.netloc)[2] or "/", headers=headers)
        response = connection.getresponse()
        if response.status != 200:
            refused = ": UFM refuses the token" if headers and response.status in (401, 403) else ""
            raise GateError(f"HTTP status {response.status}{refused}")
        body = response.read(SIZE_LIMIT + 1) if (response.length or 0) <= SIZE_LIMIT else None
        if body is None or len(body) > SIZE_LIMIT:
            raise GateError(f"the answer is over the limit of {SIZE_LIMIT >> 20} MiB")
        if response.length:
            raise GateError("the answer is cut short")
        return body


def _get(url: str, ufm: UfmTable, headers: dict[str, str], ends: float) -> bytes:
    """In a thread, since a socket's time-out bounds neither the look-up of a name nor an answer that trickles."""
    seconds = max(ends - time.monotonic(), 0.1)
    outcome: queue.SimpleQueue[bytes | str] = queue.SimpleQueue()

    def fetch() -> None:
        try:
            outcome.put(_fetch(url, ufm.get("ca_file"), headers, seconds + 1))
        except ssl.SSLCertVerificationError as error:
            outcome.put(f"its certificate is not trusted ({error.verify_message}); see fabric.ufm.ca_file")
        except (http.client.HTTPException, ValueError):  # their texts quote what was sent or received
            outcome.put("the answer is no HTTP, or is cut short")
        except (GateError, OSError) as error:
            outcome.put(str(error))

    threading.Thread(target=fetch, daemon=True).start()
    try:
        result = outcome.get(timeout=seconds)
    except queue.Empty:
        result = "no answer within the deadline"
    if isinstance(result, str):
        raise GateError(f"{url}: {result}")
    return result


def read_links(ufm: UfmTable, ends: float) -> FabricMap:
    """ends is on the monotonic clock. Raises GateError."""
    headers, documents = {"Authorization": f"Basic {parse_file(ufm['token_file'], _token)}"}, []
    for url in (f"{ufm['url']}/ufmRestV3/resources/{name}" for name in ("links", "ports")):
        try:
            documents.append(parse_json(_get(url, ufm, headers, ends)))
        except ValueError:
            raise GateError(f"{url}: the answer is no JSON") from None
    return parse_links(*documents)


def read_telemetry(ufm: UfmTable, switches: Collection[str], ends: float) -> Totals:
    """The telemetry takes no token. Raises GateError."""
    if "telemetry" not in ufm:
        raise GateError("fabric.ufm.telemetry is not set")
    text = _get(ufm["telemetry"], ufm, {}, ends).decode("utf-8-sig", "replace")
    return parse_telemetry(text, switches, time.time())
