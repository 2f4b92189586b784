"""Constructed logs of a job with NCCL_DEBUG=INFO, in the forms of NCCL 2.27."""

RETRIES = (
    "NET/IB: Got completion from peer {peer}<54862> with status=12 opcode=129 len=0 "
    "vendor err 129 (Recv) hca mlx5_2"
)
CLOSED = "socketProgress: Connection closed by remote peer {peer}<42830>"
MEMLOCK = "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"
NO_MEMORY = "Cuda failure 2 'out of memory'"
PORT_DOWN = "NET/IB : mlx5_2:1 Got non-fatal async event: port error(10)"


class JobLog:
    """Rank R is GPU R % gpus of node R // gpus. Each GPU has a ring through all nodes, on its own rail."""

    def __init__(self, nodes=3, gpus=8, name="gpu{:02}"):
        self.nodes, self.gpus = [name.format(number + 1) for number in range(nodes)], gpus
        self.size = nodes * gpus

    def address(self, node):
        return f"10.0.{node // 200}.{node % 200 + 1}"

    def prefix(self, rank):
        node, gpu = divmod(rank, self.gpus)
        return f"{self.nodes[node]}:{7000 + gpu}:{7100 + gpu} [{gpu}]"

    def info(self, rank, *messages):
        return "".join(f"{self.prefix(rank)} NCCL INFO {message}\n" for message in messages)

    def warn(self, rank, text, peer=0, at=None):
        stamp = f"[2026-03-10 {at}] " if at else ""
        text = text.replace("{peer}", self.address(peer) if isinstance(peer, int) else peer)
        return f"\n{stamp}{self.prefix(rank)} transport/net_ib.cc:2453 NCCL WARN {text}\n"

    def start(self, rank):
        node, gpu = divmod(rank, self.gpus)
        before, after = (rank - self.gpus) % self.size, (rank + self.gpus) % self.size
        offered = " ".join(f"[{rail}]mlx5_{rail}:1/IB" for rail in range(8))
        way = f"NET/NCCL RDMA Plugin v10/{gpu}/GDRDMA"
        comm = (
            f"ncclCommInitRankConfig comm 0x55d0 rank {rank} nranks {self.size} cudaDev {gpu} nvmlDev {gpu} "
            f"busId {gpu + 1}3000 commId 0x9f"
        )
        return self.info(
            rank,
            "NCCL_SOCKET_IFNAME set by environment to eth0",
            f"Bootstrap: Using eth0:{self.address(node)}<0>",
            "cudaDriverVersion 12080",
            "NCCL version 2.27.7+cuda12.9",
            "NET/Plugin: Loaded net plugin NCCL RDMA Plugin v10 (v10)",
            "NCCL_IB_TIMEOUT set by environment to 20.",
            f"NET/IB : Using {offered} [RO]; OOB eth0:{self.address(node)}<0>",
            "Using network NCCL RDMA Plugin v10",
            f"{comm} - Init START",
            f"Channel {gpu:02}/0 : {before}[{gpu}] -> {rank}[{gpu}] [receive] via {way}",
            f"Channel {gpu:02}/0 : {rank}[{gpu}] -> {after}[{gpu}] [send] via {way}",
            f"{comm} - Init COMPLETE",
        )

    def text(self, change=None, on=()):
        """change is (old, new), for the lines of the ranks in `on`."""
        return "".join(
            self.start(rank).replace(*change) if rank in on else self.start(rank) for rank in range(self.size)
        )
