"""Tells a failing GPU from a tool that cannot use it, by the CUDA error that the tool prints."""

from __future__ import annotations

import re

# By the names of the driver's and the runtime's errors, without their prefixes and underscores.
# These come from the tool's build, the installed software or another process. Any other is the GPU's.
_NOT_THE_GPU = re.compile(
    "nodevice|invaliddevice|invalidvalue|outofmemory|memoryallocation|devices?unavailable|stublibrary"
    "|insufficientdriver|drivermismatch|newerdriver|notsupported|unsupported|notpermitted|notfound"
    "|nobinary|nokernelimage|invalidimage|invalidkernelimage|invalidptx|jit|toomanypeers|mps|operatingsystem"
)
_NAMED = re.compile(r"\[?(?:CUDA_ERROR_|cudaError)(\w{1,60})\]?(?: (?!in expression)[\w-]{1,30}){0,16}")
_WRONG_DATA = re.compile(r"Invalid value when checking the pattern")
_LOST = re.compile(r"NVML_ERROR: \[GPU (is lost|requires reset)\]")
# nccl-tests prints an error's description, and perftest its number.
_DESCRIBED = re.compile(
    r"uncorrectable (ECC|NVLink) error[\w ]{0,60}|unspecified launch failure|hardware stack error"
    r"|Invalid access of peer GPU memory over nvlink or a hardware error"
)
_NUMBERED = re.compile(r"\bcu\w{1,40}(\(\w{0,9}\))? (error=|returned )(214|220|226|714|719|999)\b")


def gpu_failure(output: str) -> str | None:
    """The tool's words for it, if its output shows that a GPU failed."""
    for found in _NAMED.finditer(output):
        if not _NOT_THE_GPU.search(found[1].replace("_", "").lower()):
            return found[0].strip()
    matches = (pattern.search(output) for pattern in (_WRONG_DATA, _LOST, _DESCRIBED, _NUMBERED))
    return next((match[0].strip() for match in matches if match), None)
