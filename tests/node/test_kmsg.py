from hypothesis import given
from hypothesis import strategies as st

from gate.checks.xid import check_xids
from gate.model.facts import Facts
from gate.model.profile import Device, Profile
from gate.model.settings import Settings
from gate.node.kmsg import parse_records, read_log
from gate.node.source import Source
from tests.lab.machine import write

PROFILE = Profile("", gpus=(Device("gpu", "0000:13:00.0"),))
PIECES = [
    "NVRM: ",
    "Xid (PCI:0000:13:00): ",
    "79,",
    "Fatal XC0",
    " to 0x1 (",
    "4,7,0,-;",
    "\n",
    "9" * 30,
    ",",
    ";",
]
FORGERIES = st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join)


@given(st.lists(st.binary() | FORGERIES.map(str.encode)), st.integers(-1, 10))
def test_any_bytes_give_only_events_after_the_last_one_seen(records, after):
    log = parse_records(records, after)
    assert log is None or all(event.sequence > after for event in log.events)


@given(
    FORGERIES.map(lambda name: name[:15].replace("\n", "\\x0a")),
    st.sampled_from(
        [
            "{}[7]: segfault at 0 ip 00007f error 4",
            "traps: {}[7] general protection fault",
            "NVRM: Xid (PCI:0000:13:00): 31, pid=7, name={}, Ch 00000008, MMU Fault",
            "NVRM: Xid (PCI:0000:13:00): 145, pid=7, name={}, RLW_RXPIPE Nonfatal XC0 i0 Link 02",
        ]
    ),
)
def test_no_name_of_a_process_makes_a_fault(name, message):
    log = parse_records([f"4,1,0,-;{message.format(name)}".encode()], -1)
    assert check_xids(log.events, Facts(), PROFILE, Settings()) == []


def test_reading_a_long_file_from_its_end_misses_nothing(tmp_path):
    lines = (f"4,{n},0,-;NVRM: Xid (PCI:0000:13:00): {n % 9000}, a\n SUBSYSTEM=pci" for n in range(5, 3000))
    write(tmp_path / "dev", kmsg="\n".join(lines))
    for after in (2999, 2998, 2880, 2000, 4):
        log = read_log(Source(str(tmp_path)), after)
        assert (log.first, log.last) == (5, 2999)
        assert [event.sequence for event in log.events] == list(range(after + 1, 3000))
