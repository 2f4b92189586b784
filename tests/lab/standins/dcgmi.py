"""A stand-in for dcgmi, with the shapes of "diag -j" that dcgmi/Diag.cpp builds in each release."""

import json
import shlex

from tests.lab.slurm import write_script

RELEASES = ("3.1", "3.2", "3.3", "4")
# DCGM_ST_NVVS_ISOLATE_ERROR and DCGM_ST_NVVS_ERROR, as exit statuses.
ISOLATE, ERROR = 205, 226
# An error's id, category and severity.
MISMATCH, TOO_HOT, NO_CONTEXT, PERSISTENCE = (58, 10, 2), (42, 9, 1), (66, 6, 4), (29, 8, 5)
# DCGM's ids are not in the order of the addresses.
_LISTING = """2 GPUs found.
+--------+--------------------------------------+
| GPU ID | Device Information                   |
+--------+--------------------------------------+
| 0      | Name: NVIDIA H100 80GB HBM3          |
|        | PCI Bus ID: 00000000:23:00.0         |
+--------+--------------------------------------+
| 1      | Name: NVIDIA H100 80GB HBM3          |
|        | PCI Bus ID: 00000000:13:00.0         |
+--------+--------------------------------------+"""


def _result(release, gpu, status="Pass", error=None):
    place = {
        "3.3": {"gpu_id": str(gpu)},
        "4": {"entity_group": "GPU", "entity_group_id": 1, "entity_id": gpu},
    }.get(release, {"gpu_ids": str(gpu)})
    result = {"status": status, **(place if gpu is not None else {})}
    if error and release in ("3.1", "3.2"):
        return {
            **result,
            "warnings": f"error {error[0]}",
            **({"error_id": error[0]} if release == "3.2" else {}),
        }
    if error:
        key = "warnings" if gpu is None and release == "3.3" else "warning"
        codes = dict(zip(("error_id", "error_category", "error_severity"), error))
        result["warnings"] = [{key: f"error {error[0]}", **codes}]
    return result


def report(release, memory=("Pass",), deployment=("Pass",)):
    """Each test's status and error. Those of the memory test are GPU 1's, while GPU 0 passes."""
    names = ("software", "memory") if release == "4" else ("Persistence Mode", "GPU Memory")
    setup = {"name": names[0], "results": [_result(release, None, *deployment)]}
    test = {"name": names[1], "results": [_result(release, 0), _result(release, 1, *memory)]}
    if release == "4":
        setup = {"name": names[0], "test_summary": setup["results"][0]}
        test["test_summary"] = _result(release, None, *memory)
    categories = [{"category": "Deployment", "tests": [setup]}, {"category": "Hardware", "tests": [test]}]
    return json.dumps({title(release): {"test_categories": categories}}, indent=3)


def title(release):
    return "DCGM Diagnostic" if release == "4" else "DCGM GPU Diagnostic"


def install(path, output, status=0):
    listing = f'[ "$1" != discovery ] || {{ echo "{_LISTING}"; exit; }}'
    return write_script(path, f"{listing}\nprintf '%s\\n' {shlex.quote(output)}\nexit {status}")
