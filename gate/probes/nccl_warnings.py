"""What kind a warning of NCCL's is, what usually causes it, and which adapter and peer it names."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, NamedTuple

# own: the rank itself has failed. lost: it has lost a peer. port: its link is gone, which NCCL may survive.
# follows: it only passes an earlier failure on. notice: the job goes on. unknown: we cannot say.
Role = Literal["own", "port", "lost", "unknown", "notice", "follows"]


class Kind(NamedTuple):
    id: str
    role: Role
    title: str
    cause: str | None = None


def _status(*codes: object) -> str:
    """A completion's status, as in `with error 12`, `status=12` and `status=IBV_WC_RETRY_EXC_ERR(12)`."""
    return rf"Got completion .*?with (?:error |status=(?:\w+\()?)(?:{'|'.join(map(str, codes))})\b"


_VERBS_MEMORY = r"Call to (?:ibv|mlx5dv)_(?:reg_\w+|create_[cq][qp]) failed"
TIMEOUT = Kind(
    "timeout",
    "lost",
    "A collective timed out in PyTorch's watchdog",
    "Another rank hung, died or left the collective out. Look first at the ranks that did not time out.",
)
# The first that matches counts.
_KNOWN = (
    (r"^Watchdog caught collective", TIMEOUT),
    (
        _status(12),
        Kind(
            "ib-retries",
            "lost",
            "A peer did not answer over RDMA (status 12, retries exceeded)",
            "The peer died, or a link or switch on the way dropped the packets. At a job's start: the two "
            "adapters cannot reach each other, as with a wrong NCCL_IB_GID_INDEX or separate rails.",
        ),
    ),
    (
        _status(5),
        Kind(
            "ib-flushed", "follows", "Requests were flushed (status 5)", "The connection had failed before."
        ),
    ),
    (
        _status(4),
        Kind(
            "ib-protection",
            "own",
            "The adapter could not reach the rank's memory (status 4, local protection)",
            "ACS or the IOMMU blocks GPUDirect, or the buffer was freed. Run gate check on the node.",
        ),
    ),
    (
        _status(9, 10, 11, 13),
        Kind(
            "ib-remote",
            "lost",
            "A peer refused a request over RDMA (status 9, 10, 11 or 13)",
            "The peer was exiting or had freed its buffer, or ACS blocks GPUDirect on its node.",
        ),
    ),
    (
        r"Got CQE with error",
        Kind("ib-cqe", "follows", "A request ended with an error", "The warning beside it has the status."),
    ),
    (r"Got completion (?:from|with)", Kind("ib-completion", "own", "A request failed in the adapter")),
    (
        rf"(?:{_VERBS_MEMORY}|OFI .*Unable to register memory).*Cannot allocate memory",
        Kind(
            "memlock",
            "own",
            "Memory could not be locked for RDMA",
            "The job's limit on locked memory is too low. Raise LimitMEMLOCK for slurmd or --ulimit memlock "
            "for the container, and see PropagateResourceLimitsExcept in slurm.conf.",
        ),
    ),
    (
        r"Call to (?:ibv|mlx5dv)_reg_\w+ failed|OFI .*Unable to register memory",
        Kind(
            "registration",
            "own",
            "Memory could not be registered for RDMA",
            "For GPU memory, nvidia_peermem or DMA-BUF does not work. Otherwise too little memory may be locked.",
        ),
    ),
    (
        r"Call to ibv_modify_qp failed",
        Kind(
            "ib-connect",
            "own",
            "An RDMA connection could not be set up",
            "The GID is wrong or empty (NCCL_IB_GID_INDEX), or there is no route to the peer's adapter.",
        ),
    ),
    (
        r"async (?:error )?event ?: port error",
        Kind("port-down", "port", "A port went down", "Its cable, its transceiver or the switch failed."),
    ),
    (
        r"async fatal event on [CQ][QP]|async (?:error )?event ?: .*(?:work queue|CQ) ",
        Kind(
            "ib-queue",
            "own",
            "The adapter stopped a queue",
            "A buffer was freed while in use, or ACS or the IOMMU blocks GPUDirect.",
        ),
    ),
    (
        r"async fatal event:|async (?:error )?event ?: local catastrophic",
        Kind(
            "ib-fatal", "own", "An adapter failed", "Its firmware or PCIe link failed. Read the kernel's log."
        ),
    ),
    (
        r"async (?:error )?event ?: (?:port active|client rereg|GID table|LID|SM|P_Key)|GID table changed",
        Kind(
            "port-changed",
            "notice",
            "A port came up, or its addresses changed",
            "A link came back, the subnet manager restarted, or the interface was configured again.",
        ),
    ),
    (
        r"incompatible (?:devices|with the local)|different link_layer|mixed local",
        Kind(
            "unlike-adapters",
            "own",
            "The ranks use unlike adapters",
            "InfiniBand and Ethernet ports are mixed, or a node lacks an adapter. Choose them with NCCL_IB_HCA.",
        ),
    ),
    (
        r"different number of devices",
        Kind(
            "unlike-merging",
            "notice",
            "Two peers have merged their adapters differently",
            "A port is down on one of them, or NCCL_IB_HCA or NCCL_IB_MERGE_NICS differs.",
        ),
    ),
    (
        r"Unable to (?:open|query) (?:device|port)|Call to ibv_open_device|Failed to open libibverbs",
        Kind(
            "no-verbs",
            "notice",
            "An adapter could not be opened",
            "The job or its container lacks /dev/infiniband or libibverbs.",
        ),
    ),
    (
        r"OFI .*completed with error.*(?i:unresponsive|unreachable|invalid address|remote|security group)",
        Kind(
            "ofi-peer",
            "lost",
            "A peer did not answer over Libfabric",
            "The peer died. At a job's start: the security group does not let EFA traffic pass.",
        ),
    ),
    (
        r"OFI .*(?:aws-ofi-nccl initialization failed|Initializing plugin failed|Only EFA provider)",
        Kind(
            "ofi-start",
            "notice",
            "The Libfabric plugin did not start",
            "The job sees no EFA device, or no fitting Libfabric. NCCL then takes another network.",
        ),
    ),
    (
        r"(?:no socket|[Nn]o IP|no|No usable listening) interface found|network \S+ not found|any NET plugin",
        Kind(
            "no-network",
            "own",
            "NCCL found no network to use",
            "NCCL_SOCKET_IFNAME or NCCL_NET names something that the node does not have.",
        ),
    ),
    (
        r"closed by remote peer|(?:recv|send)\b.* failed ?: (?:Connection reset|Broken pipe|Connection timed)",
        Kind("peer-closed", "lost", "A peer closed its connection", "The peer's process had ended."),
    ),
    (
        r"[Cc]onnect to .* (?:failed|returned)|[Cc]onnect.*exceeded",
        Kind(
            "no-connection",
            "lost",
            "A peer could not be reached over TCP",
            "The peer had ended, a firewall is in the way, or NCCL_SOCKET_IFNAME picks the wrong interface.",
        ),
    ),
    (
        r"(?i:Cuda failure).*out of memory|Failed to CUDA (?:calloc|malloc)",
        Kind("gpu-memory", "own", "A GPU ran out of memory", "The program leaves NCCL too little of it."),
    ),
    (
        r"(?i:Cuda failure).*(?:ECC|NVLink|launch failure|unknown error|busy or unavailable)",
        Kind("gpu-fault", "own", "A GPU failed", "Look for an Xid in the node's kernel log."),
    ),
    (
        r"(?i:Cuda failure).*(?:illegal|device-side assert|misaligned)",
        Kind(
            "gpu-program",
            "own",
            "A kernel crashed on the GPU",
            "The program has a bug; NCCL only noticed it.",
        ),
    ),
    (
        r"NVLS\) Multicast|MNNVL .*not (?:working|supported)|P2P is disabled between NVLINK|system not yet init",
        Kind(
            "nvlink", "own", "NVLink could not be used", "The fabric manager, IMEX or an NVSwitch has failed."
        ),
    ),
    (
        r"driver version is insufficient|CUDA Driver version found|nvmlInit\w*\(\) failed|libnvidia-ml",
        Kind("driver", "own", "The GPU driver does not fit", "It is too old, or not that of its libraries."),
    ),
    (
        r"Duplicate GPU detected",
        Kind(
            "same-gpu",
            "own",
            "Two ranks took the same GPU",
            "The job has more tasks than GPUs, or sets none.",
        ),
    ),
    (
        r"shared memory (?:segment|file)|failed to extend /dev/shm",
        Kind(
            "shm",
            "own",
            "Shared memory could not be made",
            "/dev/shm is too small, or was cleaned too early.",
        ),
    ),
    (
        r"[Mm]essage truncated|collective mismatch|Mismatched NCCL version|Bootstrap Root : (?:mismatch|rank)",
        Kind(
            "mismatch",
            "own",
            "The ranks disagree",
            "They call different collectives, or differ in their NCCL version, settings or number of ranks.",
        ),
    ),
    (
        r"\[(?:Proxy Service|Service thread).*(?:Failed to exec|Error encountered|Could not receive|Accept)"
        r"|Socket recv failed while polling|ncclProxy\w+ call to|commReclaim|is in abort state"
        r"|encountered a fatal error|socket progress error|(?i:Cuda failure).*driver shutting down",
        Kind("aftermath", "follows", "NCCL's helper threads gave up", "Something else had failed before."),
    ),
)
_PATTERNS = [(re.compile(pattern), kind) for pattern, kind in _KNOWN]
OTHERS = Kind("others", "unknown", "Warnings of further kinds")
LONGEST_TEXT = 400
_ADAPTER = re.compile(
    r"\bhca ([\w.-]{1,64})$|(?:NET/IB ?: |on dev )([\w.-]{1,64}):\d|open device ([\w.-]{1,64})"
)
_PEER = re.compile(r"(?:peer|from|to) ([\w.:%-]{1,200})<\d+>")
_LOCAL_GID = re.compile(r"localGid (\S{2,45})")
# What differs between two warnings of one kind: a name with a port, and any word with a digit in it.
_FIGURE = re.compile(r"(?<![\w.:%-])[\w.:%-]+<\d+>|\b[^\W\d]*\d\w*")
_ANY_STATUS = re.compile(_status("([0-9]{1,2})"))
_PORT = re.compile(r"<\d+>")


class Warned(NamedTuple):
    kind: Kind
    adapter: str | None
    peer: str | None  # a host's name or address


def classify(text: str) -> Warned:
    return _classify(_PORT.sub("<0>", text[:LONGEST_TEXT]))


@lru_cache(4096)
def _classify(text: str) -> Warned:
    kind = next((kind for pattern, kind in _PATTERNS if pattern.search(text)), None)
    if not kind:
        # CUDA's error has its own words, and the rank ends with it.
        role: Role = "own" if text.lower().startswith("cuda failure") else "unknown"
        kind = Kind("unknown", role, _FIGURE.sub("N", text)[:120])
    elif kind.id == "ib-completion" and (status := _ANY_STATUS.search(text)):
        kind = kind._replace(title=f"{kind.title} (status {status[1]})")
    adapter, peer = _ADAPTER.search(text), _PEER.search(text)
    # Before 2.23 a RoCE adapter is only named by its GID.
    adapter = adapter or _LOCAL_GID.search(text)
    return Warned(kind, adapter and adapter[adapter.lastindex or 0], peer and peer[1])
