"""Says in plain words what a finding has observed.

A finding's observed and expected are codes that reasons, JSON and stored records keep from release to release.
The words are made from those alone, so that an old record reads like a new one. No passing hook imports this.
"""

from __future__ import annotations

import re

from gate.model.catalogue import SITE_PREFIX

_NUMBER = r"(\d[\d.e+]*)"
_AS_IS = "{0}"
_MISSING = {
    "off-the-bus": "has fallen off the PCIe bus",
    "absent": "is not on the PCIe bus",
    "no-RDMA-port": "has no RDMA port",
    "no-netdev": "has no network interface",
    "no-VF": "its virtual function is missing",
    "no-verbs-device": "has no verbs device",
    "no-verbs-file": "has no device file in /dev/infiniband",
    "lost-by-driver": "the driver has lost it",
    "no-driver": "has no driver, expected {expected}",
    r"\w[\w-]*": "has the driver {0}, expected {expected}",
}
# For each check, the patterns of what it observes, each with its words. The first that matches all of it counts.
# In the words, {0} is all that was observed, {1} the pattern's first group, and {limit} the number in under-N.
_WORDS: dict[str, dict[str, str]] = {
    "device.missing": _MISSING,
    "device.hung": {"blocked:(.+)": "does not answer a read of {1}"},
    "device.firmware": {"firmware": "its firmware has failed or stopped answering"},
    "device.iommu": {"iommu": "the IOMMU refused one of its accesses"},
    "gpu.xid": {r"(S?Xid)(\d+)": "the driver logged {1} {2}"},
    "gpu.count": _MISSING,
    "gpu.recovery": {
        "reset": "the driver asks for a reset of the GPU",
        "reboot": "the driver asks for a reboot of the node",
        "system-reboot": "the driver asks for a reboot of the whole system",
        "drain-and-reset": "the driver asks for a reset of the GPU once its work has ended",
        "bus-reset": "the driver asks for a reset of the GPU's PCIe bus",
        "recover-IMEX": "the driver asks for a recovery of the IMEX domain",
        "drain-P2P": "the driver waits for peer traffic to end, although no process is on a GPU",
        "drain-P2P-in-use": "the driver waits for peer traffic to end",
        r"action-(\d+)": "the driver asks for recovery action {1}",
    },
    "gpu.remap": {
        "failed": "a memory row could not be remapped",
        "pending": "the remap of a memory row waits for a reset",
    },
    "gpu.ecc": {"1": "1 uncorrectable memory error", r"\d+": "{0} uncorrectable memory errors"},
    "gpu.nvlink": {r"\d+": "has {0} of its {expected} NVLinks up"},
    "gpu.fabric": {
        "not-started": "has not begun to join the NVLink fabric",
        "in-progress": "is still joining the NVLink fabric",
        r"failed-with-status-(\d+)": "could not join the NVLink fabric (status {1})",
        "(unhealthy|limited)": "the NVLink fabric reports it as {1}",
        "(unhealthy|limited):(.+)": "the NVLink fabric reports it as {1} ({2})",
    },
    "gpu.slowdown": {
        "thermal": "is cutting its clocks because of heat",
        "power-brake": "is cutting its clocks because of a power brake",
        "hardware": "its hardware is cutting its clocks",
    },
    "gpu.driver": {
        "not-loaded": "the driver is not loaded",
        "library-mismatch": "the driver and its library are of different versions",
        "no-power": "its power cables are not properly attached",
        "no-interrupts": "the driver gets no interrupts from it",
        "lost-by-driver": "the driver has lost it",
        "not-found": "the driver does not find it",
        r"error-(\d+)": "the driver cannot open it (NVML error {1})",
    },
    "gpu.stray": {
        r"pid:(\d+)": "is held by process {1}, whose owner has no job here",
        "pid:(.+)": "is held by processes {1}, whose owners have no job here",
    },
    "gpu.direct": {"unsupported": "there is neither a peer-memory module nor dma-buf support"},
    "link.state": {
        "(?:INIT|ARMED)/LinkUp": "the cable is up, and the port waits for the subnet manager ({0})",
        "InfiniBand|Ethernet": "runs {0}, expected {expected}",
        r"legs:(\d+)": "its bond has {1} of {limit} legs",
        "(.+):down": "the leg {1} of its bond is down",
        "DOWN(?:/.+)?": "the link is down ({0})",
        r"[\w/ <>]+": "the link is not up ({0})",
    },
    "link.rate": {
        f"{_NUMBER}Gb/s": "runs at {1} Gb/s, expected {expected}",
        f"(.+):{_NUMBER}Gb/s": "the leg {1} of its bond runs at {2} Gb/s, expected {expected}",
        r"\d+X": "has its full rate on fewer lanes: {0}, expected {expected}",
    },
    "link.errors": {r"(\w+)\+(\d+)": "{1} rose by {2}; the limit is {limit}"},
    "link.retries": {r"\+(\d+)": "its retries rose by {1}; the limit is {limit}"},
    "link.flap": {
        "lost:1": "lost its link once; {limit} losses close together are a fault",
        r"lost:(\d+)": "lost its link {1} times; {limit} losses close together are a fault",
    },
    "link.bandwidth": {
        "failed|none": "its test gave no figure",
        f"{_NUMBER}Gb/s": "reached {1} Gb/s, expected {expected}",
    },
    "link.idle": {f"{_NUMBER}GB": "carried {1} GB, where the other rails carried {expected} each"},
    "link.module": {
        "hot-module": "its module is too hot",
        "overheated": "the adapter is too hot",
        "no-power": "its module lacks power",
        "bad-module": "its cable or module is faulty or not supported",
    },
    "pcie.speed": {f"{_NUMBER}GT/s": "runs at {1} GT/s, expected {expected}"},
    "pcie.aer": {r"fatal\+1": "1 fatal PCIe error", r"fatal\+(\d+)": "{1} fatal PCIe errors"},
    "pcie.acs": {
        "0x[0-9a-f]{3}[0-3]": "ACS redirection is off ({0}), and the profile needs it on",
        "0x[0-9a-f]{4}": "ACS redirection is on ({0})",
    },
    "topo.locality": {r"(\w+):(.+)": "is too far from its rail at {2}: {1}, expected {expected} or nearer"},
    "roce.gid": {"none": "has no routable RoCE v2 GID"},
    "roce.mtu": {r"\d+": "its MTU is {0}, expected {expected}"},
    "roce.index": {r"(IPv\d):(\d+)": "its GID is {1} at index {2}, expected {expected}"},
    "roce.arp": {r"(.+):(arp_ignore=\d+),(arp_announce=\d+)": "shares {1} with another rail ({2}, {3})"},
    "host.service": {"stopped": "is not running"},
    "host.memlock": {r"(\d+)KiB": "may lock only {1} KiB of memory"},
    "version.driver": {".+": "has version {0}, expected {expected}"},
    "version.firmware": {".+": "has firmware {0}, expected {expected}"},
    "profile.stale": {
        r"\w+:\w+": "is of model {0}, and the profile has {expected}",
        ".+": "has moved here from {expected}",
    },
    "job.transport": {".+": _AS_IS},
    "job.hca": {".+": _AS_IS},
    "job.gid": {".+": _AS_IS},
    "job.debug": {".+": _AS_IS},
    "job.memlock": {"(this process may lock) (.+)": "{1} only {2}"},
    "job.devices": {".+ GPUs(?: in reach)?": "{0}, expected {expected}", ".+": _AS_IS},
    "job.affinity": {".+": "{0}; it should have {expected}"},
    SITE_PREFIX: {r"exit-(\d+)": "ended with exit status {1}, and printed nothing"},
}
# An expectation that goes without saying.
_OBVIOUS = ("", "ok", "none")


def _expectation(expected: str) -> str:
    expected = re.sub(r"^(IPv\d):(\d+)$", r"\1 at index \2", expected)
    return re.sub(rf"^{_NUMBER}(Gb/s|GT/s|GB)$", r"\1 \2", expected)


def in_words(check: str, observed: str, expected: str) -> str:
    """What no pattern knows, as from a later release or a reason that was cut short, is shown as it is."""
    limit = re.fullmatch(r"(?:under-|legs:)(\d+)", expected)
    for pattern, words in _WORDS.get(SITE_PREFIX if check.startswith(SITE_PREFIX) else check, {}).items():
        if match := re.fullmatch(pattern, observed, re.DOTALL):
            if expected in _OBVIOUS:
                words = words.removesuffix(", expected {expected}")
            if limit or "{limit}" not in words:
                return words.format(
                    observed, *match.groups(), expected=_expectation(expected), limit=limit and limit[1]
                )
    return observed if expected in _OBVIOUS or not observed else f"{observed}, expected {expected}"
