"""The causes that the kernel can name, the likeliest first. gate/node/kmsg.py has their patterns."""

from __future__ import annotations

from gate.model.catalogue import describe
from gate.typed import NamedTuple


class Cause(NamedTuple):
    check: str | None  # the finding that the message is by itself
    explains: tuple[str, ...]  # the findings on its device beside which it is shown
    repair: tuple[str, ...] = ()  # replaces the steps of those findings


_LINK = ("link.state", "link.rate", "link.errors", "link.flap", "link.retries", "link.idle")
_DEVICE = ("device.missing", "device.hung", "pcie.aer")
_COOLING = (
    "Check the cooling of the adapter and its module",
    "Look for a failed fan, a missing blank or a hot inlet; mlxlink -m shows the module's temperature.",
    "Replace the module if it alone runs hot.",
)

CAUSES = {
    "hot-module": Cause("link.module", _LINK, _COOLING),
    "overheated": Cause("link.module", (*_LINK, *_DEVICE), _COOLING),
    "no-power": Cause(
        "link.module",
        _LINK,
        (
            "Check the adapter's power supply",
            "Use a slot that gives more power, or a module that draws less.",
        ),
    ),
    "bad-module": Cause(
        "link.module", _LINK, ("Replace the cable or its module", "Use a type that the adapter supports.")
    ),
    "firmware": Cause("device.firmware", (*_LINK, *_DEVICE), describe("device.firmware").repair),
    # Every boot logs it for a port without a cable, and so does every repair.
    "unplugged": Cause(None, _LINK),
    "iommu": Cause("device.iommu", (*_DEVICE, "gpu.xid", "gpu.count", "gpu.driver", "link.retries")),
    "library-mismatch": Cause("gpu.driver", ("gpu.driver",)),
}
# A module that works again logs this, which ends what was said of it before.
PLUGGED = "plugged"
MODULE_STATES = ("hot-module", "no-power", "bad-module", "unplugged")
EXPLAINED = {check for cause in CAUSES.values() for check in cause.explains}
