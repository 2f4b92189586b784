"""What the kernel puts in the files of a constructed machine."""

import struct

ENDPOINT, ROOT_PORT, UPSTREAM, DOWNSTREAM = 0, 4, 5, 6
SPEED_CODES = {0: 0, 2.5: 1, 5: 2, 8: 3, 16: 4, 32: 5, 64: 6}
LANE_NAMES = {2.5: "SDR", 5: "DDR", 10: "QDR", 14: "FDR", 25: "EDR", 50: "HDR", 100: "NDR", 200: "XDR"}
NO_GID = ":".join(["0000"] * 8)

COUNTERS = """VL15_dropped excessive_buffer_overrun_errors link_downed link_error_recovery
    local_link_integrity_errors multicast_rcv_packets multicast_xmit_packets port_rcv_constraint_errors
    port_rcv_data port_rcv_errors port_rcv_packets port_rcv_remote_physical_errors
    port_rcv_switch_relay_errors port_xmit_constraint_errors port_xmit_data port_xmit_discards
    port_xmit_packets port_xmit_wait symbol_error unicast_rcv_packets unicast_xmit_packets""".split()  # noqa: SIM905
MLX5_COUNTERS = """duplicate_request implied_nak_seq_err local_ack_timeout_err np_cnp_sent
    np_ecn_marked_roce_packets out_of_buffer out_of_sequence packet_seq_err req_cqe_error req_cqe_flush_error
    req_transport_retries_exceeded resp_cqe_error rnr_nak_retry_err roce_adp_retrans roce_slow_restart
    rp_cnp_handled rx_icrc_encapsulated rx_read_requests rx_write_requests""".split()  # noqa: SIM905
CORRECTABLE = ["RxErr", "BadTLP", "BadDLLP", "Rollover", "Timeout", "NonFatalErr", "CorrIntErr", "HeaderOF"]
UNCORRECTABLE = ["Undefined", "DLP", "SDES", "TLP", "FCP", "CmpltTO", "CmpltAbrt", "MalfTLP", "ACSViol"]


def speed(gts):
    return f"{gts:.1f} GT/s PCIe" if gts else "Unknown"


def link_word(link):
    return SPEED_CODES[link[0]] | link[1] << 4


def link_files(link, now):
    return {
        "max_link_speed": speed(link[0]),
        "max_link_width": link[1],
        "current_link_speed": speed(now[0]),
        "current_link_width": now[1],
    }


def identity_files(ids, subsystem):
    words = {"vendor": ids[0], "device": ids[1], "subsystem_vendor": subsystem[0]}
    words["subsystem_device"] = subsystem[1]
    files = {name: f"0x{word:04x}" for name, word in words.items()}
    return {**files, "class": f"0x{ids[2]:06x}", "revision": "0x01", "irq": 0, "resource": b""}


def aer_files(kind):
    def table(names, total):
        return "\n".join(f"{name} 0" for name in [*names, total])

    files = {
        "aer_dev_correctable": table(CORRECTABLE, "TOTAL_ERR_COR"),
        "aer_dev_nonfatal": table(UNCORRECTABLE, "TOTAL_ERR_NONFATAL"),
        "aer_dev_fatal": table(UNCORRECTABLE, "TOTAL_ERR_FATAL"),
    }
    if kind == ROOT_PORT:
        files.update({f"aer_rootport_total_err_{name}": 0 for name in ("cor", "nonfatal", "fatal")})
    return files


def config_space(ids, kind, link, now, acs):
    """Power management, then PCIe; in the extended space AER, a serial number, then ACS."""
    config = bytearray(4096 if link else 256)
    struct.pack_into("<HHHHI", config, 0, ids[0], ids[1], 0x0006, 0x0010, ids[2] << 8 | 1)
    config[0x0E] = kind != ENDPOINT
    config[0x34] = 0x40
    struct.pack_into("<BBH", config, 0x40, 0x01, 0x60 if link else 0, 3)
    if link:
        struct.pack_into("<BBH", config, 0x60, 0x10, 0, kind << 4 | 2)
        struct.pack_into("<I2xH", config, 0x6C, link_word(link), link_word(now))
        struct.pack_into("<IH", config, 0x8C, (2 << SPEED_CODES[link[0]]) - 2, SPEED_CODES[link[0]])
        struct.pack_into("<I", config, 0x100, 0x0001 | 2 << 16 | 0x148 << 20)
        struct.pack_into("<I", config, 0x148, 0x0003 | 1 << 16 | (0 if acs is None else 0x220) << 20)
        if acs is not None:
            # The capability word offers every redirect, whatever the control word says.
            struct.pack_into("<IHH", config, 0x220, 0x000D | 1 << 16, 0x005F, acs)
    return bytes(config)


def vpd(fields):
    name = b"NVIDIA ConnectX adapter"
    body = b"".join(key.encode() + bytes([len(value)]) + value.encode() for key, value in fields.items())
    data = (
        struct.pack("<BH", 0x82, len(name))
        + name
        + struct.pack("<BH", 0x90, len(body) + 4)
        + body
        + b"RV\x01"
    )
    return data + bytes([-sum(data) & 0xFF, 0x78])


def gpu_information(address, minor, host):
    lines = [
        "Model: \t\t NVIDIA GPU",
        f"IRQ:   \t\t {100 + minor}",
        f"GPU UUID: \t GPU-{host:08x}-0000-4000-8000-{minor:012x}",
        "Video BIOS: \t 96.00.74.00.01",
        "Bus Type: \t PCIe",
        f"Bus Location: \t {address}",
        f"Device Minor: \t {minor}",
        "GPU Excluded:\t No",
    ]
    return "\n".join(lines)


def rate(gbps, lanes):
    return f"{gbps:g} Gb/sec ({lanes}X {LANE_NAMES[gbps / lanes]})"


def rate_when_down(layer):
    return rate(40, 4) if layer == "Ethernet" else rate(10, 4)


def state_files(layer, state):
    number = {"DOWN": 1, "INIT": 2, "ARMED": 3, "ACTIVE": 4}[state]
    dark = "3: Disabled" if layer == "Ethernet" else "2: Polling"
    return {"state": f"{number}: {state}", "phys_state": dark if state == "DOWN" else "5: LinkUp"}
