"""The counters that a window follows, by what a rise means."""

# This link's own wire.
PHYSICAL = (
    "symbol_error",
    "port_rcv_errors",
    "link_error_recovery",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "rx_pcs_symbol_err_phy",
    "rx_crc_errors_phy",
    "rx_crc_errors",
)
# Each counts lost links, and by this much for each.
LINK_LOSS = {"link_downed": 1, "link_down_events_phy": 1, "carrier_changes": 2}
# Any link on the path, or a dead peer.
RETRIES = (
    "local_ack_timeout_err",
    "packet_seq_err",
    "out_of_sequence",
    "implied_nak_seq_err",
    "duplicate_request",
    "req_transport_retries_exceeded",
    "roce_adp_retrans",
    "rcvd_seq_err",  # Soft-RoCE
    "out_of_seq_request",
    "retrans_timeout_events",  # EFA
    "to_retransmits",  # bnxt_re
    "seq_err_naks_rcvd",
)
CONGESTION = (
    "port_xmit_wait",
    "port_xmit_discards",
    "np_cnp_sent",
    "rp_cnp_handled",
    "roce_slow_restart",
    "rx_discards_phy",
    "rx_pause_ctrl_phy",
    "tx_pause_ctrl_phy",
    *(f"{way}_prio{priority}_pause" for way in ("rx", "tx") for priority in range(8)),
)
# Any user can raise these, and the last counts another link's errors: recorded, never judged.
NOTED = (
    "rnr_nak_retry_err",
    "out_of_buffer",
    "req_cqe_error",
    "resp_cqe_error",
    "port_rcv_remote_physical_errors",
)
# Bytes for each count; the second of each pair is EFA's.
SENT = {"port_xmit_data": 4, "tx_bytes": 1}
RECEIVED = {"port_rcv_data": 4, "rx_bytes": 1}

FOLLOWED = frozenset((*PHYSICAL, *LINK_LOSS, *RETRIES, *CONGESTION, *NOTED, *SENT, *RECEIVED))

# InfiniBand's narrow counters stop here and do not wrap.
CEILINGS = {
    "local_link_integrity_errors": 15,
    "excessive_buffer_overrun_errors": 15,
    "link_downed": 255,
    "link_error_recovery": 255,
    "symbol_error": 65535,
    "port_rcv_errors": 65535,
    "port_rcv_remote_physical_errors": 65535,
    "port_xmit_discards": 65535,
    "port_xmit_wait": 2**32 - 1,
    "port_xmit_data": 2**32 - 1,
    "port_rcv_data": 2**32 - 1,
}


def links_lost(deltas: dict[str, int]) -> int:
    return max(deltas.get(name, 0) // step for name, step in LINK_LOSS.items())
