"""The guests' kernel and initramfs, made from Debian's packages and kept in build/qemu."""

import hashlib
import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[2] / "build" / "qemu"
XZ_MAGIC = b"\xfd7zXZ\0\0"
MODULES = (
    *("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "virtio_net", "e1000e"),
    *("crc32_generic", "rdma_rxe", "ib_uverbs", "sch_netem", "sch_prio", "cls_u32"),
)


def _output(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, **options).stdout


def kernel_package():
    """The kernel that apt offers today; None where the distribution is not Debian on amd64."""
    offer = subprocess.run(["apt-cache", "depends", "linux-image-amd64"], capture_output=True, text=True)
    found = re.search(r"Depends: (linux-image-\S+)", offer.stdout)
    return found and found[1]


def _unpack(package, folder):
    _output("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", package, cwd=folder)
    _output("dpkg-deb", "--extract", next(folder.glob(f"{package}_*.deb")), folder / package)
    return folder / package


def _copy_modules(kernel, release, target):
    """Named so that they sort in the order in which they must be loaded."""
    base = kernel if (kernel / "lib").exists() else kernel / "usr"
    _output("/sbin/depmod", "--basedir", base, release)
    plan = _output("/sbin/modprobe", "-d", base, "-S", release, "--show-depends", "-a", *MODULES, text=True)
    target.mkdir()
    for number, path in enumerate(map(Path, dict.fromkeys(re.findall(r"^insmod (\S+)", plan, re.MULTILINE)))):
        content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        (target / f"{number:02}-{path.name.partition('.')[0]}.ko").write_bytes(content)


def archive(root):
    """The kernel unpacks any number of these, one after the other, into its first file system."""
    names = "\n".join(sorted(str(path.relative_to(root)) for path in root.rglob("*"))).encode()
    return _output("cpio", "--quiet", "--owner=0:0", "-o", "-H", "newc", input=names, cwd=root)


def _build(scratch):
    kernel, busybox = _unpack(kernel_package(), scratch), _unpack("busybox-static", scratch)
    [vmlinuz] = kernel.glob("boot/vmlinuz-*")
    root, image = scratch / "root", scratch / "image"
    root.mkdir()
    image.mkdir()
    _copy_modules(kernel, vmlinuz.name.partition("-")[2], root / "modules")
    shutil.copy(next(busybox.glob("**/bin/busybox")), root)
    (image / "initrd").write_bytes(archive(root))
    # Unpacked here, since an emulated CPU takes seconds over it.
    packed = vmlinuz.read_bytes()
    (image / "vmlinux").write_bytes(lzma.LZMADecompressor().decompress(packed[packed.index(XZ_MAGIC) :]))
    return image


def image():
    """The folder that holds vmlinux and initrd. It is built again when this file changes."""
    recipe = hashlib.sha256(Path(__file__).read_bytes())
    folder = CACHE / recipe.hexdigest()[:12]
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            built = _build(Path(scratch))
            if not folder.exists():
                built.rename(folder)
    return folder
