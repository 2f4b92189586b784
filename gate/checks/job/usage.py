"""Which of the node's GPUs and ports a task will use."""

from __future__ import annotations

from gate.model.facts import Facts, Function, Port
from gate.model.finding import Finding
from gate.model.nccl import HcaList, Setting
from gate.model.profile import Profile
from gate.model.task import DENIED, MISSING, OPEN, GpuAccess, Task
from gate.model.topology import AMD, NEAR, PATH_CLASSES, distance

_NO_GPU = ("", "-1", "NoDevFiles", "none", "void")
_VERBS_LAYERS = ("InfiniBand", "Ethernet")


class Usage:
    def __init__(self, facts: Facts, profile: Profile, task: Task) -> None:
        self.facts, self.profile, self.task = facts, profile, task
        self.placement = task.placement
        self.rails = [facts.ports[rail.key] for rail in profile.rails if rail.key in facts.ports]
        # The ports that NCCL's own transport knows. EFA and Slingshot need a plugin.
        self.ports = [port for port in facts.ports.values() if port.rdma and port.link_layer in _VERBS_LAYERS]
        self.verbs_rails = [rail for rail in self.rails if rail in self.ports]
        self.hca = HcaList.parse(self.setting("NCCL_IB_HCA").value)
        self.chosen = [port for port in self.ports if port.active and self.hca.allows(port)]

        amd = any((gpu.function.id or "").startswith(AMD) for gpu in task.gpus)
        names = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES") * amd + ("CUDA_VISIBLE_DEVICES",)
        self.selection = next((task.settings[name] for name in names if name in task.settings), None)
        empty = not self.selection or self.selection.value.strip() in _NO_GPU
        self.selected = (
            [] if empty or not self.selection else self.selection.value.replace(" ", "").split(",")
        )
        self.given = bool(self.selected or self.placement.gpu_count)
        self.reachable = [gpu for gpu in task.gpus if gpu.file not in (DENIED, MISSING)]
        self.gpus = [gpu.function for gpu in self._visible()]
        self.cpu_only = not self.given and not self.gpus and bool(self.placement.job or self.selection)
        # One task for each GPU, and each sees them all: by custom it takes that of its local rank.
        self.by_rank = self.placement.local_rank < len(self.gpus) == self.placement.local_tasks != 1
        self.own_gpus = [self.gpus[self.placement.local_rank]] if self.by_rank else self.gpus
        # With any other number of tasks, it is not known which takes which.
        self.takes_all = self.by_rank or self.placement.local_tasks == 1

    def setting(self, name: str) -> Setting:
        return self.task.settings.get(name, Setting(name, ""))

    def _visible(self) -> list[GpuAccess]:
        """In the order in which CUDA numbers them."""
        gpus, numbers = self.reachable, self.placement.gpus
        of_step = [gpu for index, gpu in enumerate(self.task.gpus) if index in numbers and gpu in gpus]
        if not self.selection:
            return of_step if 0 < len(numbers) < len(gpus) else gpus
        # A confined job counts its GPUs from 0. Where no device file tells of that, the numbers do.
        unknown = all(gpu.file != OPEN for gpu in gpus)
        if unknown and of_step and not set(self.selected) <= set(map(str, numbers)):
            gpus = of_step
        by_name = {str(index): gpu for index, gpu in enumerate(gpus)}
        visible = []
        for name in self.selected:
            gpu = by_name.get(name) or next(
                (g for g in gpus if name[4:] and (g.uuid or "").startswith(name)), None
            )
            if not gpu:  # CUDA stops at the first that it cannot find
                break
            visible.append(gpu)
        return visible

    @property
    def uses_fabric(self) -> bool:
        return not (self.cpu_only and (self.placement.nodes or 1) == 1)

    @property
    def uses_verbs(self) -> bool:
        """Whether NCCL_IB_HCA and its kin have any effect, once a choice of TCP is taken back."""
        net = self.setting("NCCL_NET").meant.lower()
        return bool(self.verbs_rails) and (net in ("", "socket") or net.startswith("ib"))

    def name(self, gpu: Function) -> str:
        return f"gpu{[each.function for each in self.task.gpus].index(gpu)}"

    def path(self, gpu: Function, port: Port) -> int:
        """The distance in the steps that matter to NCCL: one switch, one NUMA node, or neither."""
        ends = [
            self.task.layout.get(at or "") or self.facts.functions.get(at or "")
            for at in (gpu.address, port.address)
        ]
        steps = distance(ends[0], ends[1]) if ends[0] and ends[1] else len(PATH_CLASSES) - 1
        return PATH_CLASSES.index("NODE") if PATH_CLASSES[steps] == "PHB" else max(steps, NEAR)

    def nearest(self, gpu: Function, ports: list[Port]) -> list[Port]:
        least = min((self.path(gpu, port) for port in ports), default=None)
        return [port for port in ports if self.path(gpu, port) == least]

    @property
    def used(self) -> list[Port]:
        """The chosen rails that are nearest to the task's GPUs, or what is chosen in their stead."""
        ports = [port for port in self.chosen if port in self.rails] or self.chosen
        near = [port for gpu in self.own_gpus for port in self.nearest(gpu, ports)]
        return [port for port in ports if port in near or not near]


def listed(ports: list[Port]) -> str:
    return ", ".join(port.name + (f":{port.number}" if port.number > 1 else "") for port in ports)


def found(check: str, observed: str, expected: str, fix: str) -> Finding:
    return Finding(check, None, None, observed, expected, steps=(fix,))
