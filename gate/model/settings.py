"""The config as it applies to one node, with its defaults."""

from __future__ import annotations

from gate.model.catalogue import describe, site_check_id
from gate.model.finding import Finding
from gate.model.profile import Profile
from gate.typed import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from gate.model.record import Level, Mode, SiteCheck

# A rise must reach both figures: (count in the window, count per hour).
THRESHOLDS = {
    "symbol_error": (100, 720),
    "port_rcv_errors": (100, 360),
    "link_error_recovery": (10, 10),
    "local_link_integrity_errors": (3, 1),
    "excessive_buffer_overrun_errors": (3, 1),
    "rx_pcs_symbol_err_phy": (100, 720),
    "rx_crc_errors_phy": (100, 360),
    "rx_crc_errors": (100, 360),
    "aer_fatal": (1, 0),
    "retries": (100, 360),
}
# In a site check's hooks: it is a long one, which runs only in a job of the sweep.
SWEEP_HOOK = "sweep"


class Settings(NamedTuple):
    mode: Mode = "observe"
    profile: Profile | None = None
    levels: dict[str, Level] = {}  # noqa: RUF012
    deadline: float = 10
    slurm_timeout: float = 15
    slurm_bin: str | None = None
    max_drained: int | str = "20%"
    cap_retry: float = 60
    link_grace: float = 600
    on_drain: tuple[str, ...] = ()
    thresholds: dict[str, tuple[int, int]] = THRESHOLDS
    flap_count: int = 3
    flap_hours: float = 24
    idle_share: float = 0.1
    idle_min_bytes: int = 10**9
    drain_xids: tuple[int, ...] = ()
    ignore_xids: tuple[int, ...] = ()
    site_checks: tuple[SiteCheck, ...] = ()
    journal_records: int = 1000
    journal_days: float = 90
    textfile_dir: str | None = None
    cancel_refused: bool = False

    @property
    def enforcing(self) -> bool:
        """A node in no profile is only ever recorded."""
        return self.mode == "enforce" and self.profile is not None

    @property
    def short_checks(self) -> list[SiteCheck]:
        return [check for check in self.site_checks if SWEEP_HOOK not in check["hooks"]]

    @property
    def long_checks(self) -> list[SiteCheck]:
        return [check for check in self.site_checks if SWEEP_HOOK in check["hooks"]]

    def site_check(self, id: str) -> SiteCheck | None:
        return next((check for check in self.site_checks if site_check_id(check) == id), None)

    def with_steps(self, finding: Finding) -> Finding:
        """With the repair steps of the site's check, for which a reason has no room."""
        check = self.site_check(finding.check)
        return finding._replace(steps=tuple(check.get("repair", ()))) if check else finding

    def level(self, check: str) -> Level:
        return self.levels.get(check) or describe(check).level

    def as_json(self) -> dict[str, object]:
        return {**self._asdict(), "profile": self.profile and self.profile.as_json()}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Settings:
        return Settings(**{**fields, "profile": fields["profile"] and Profile.from_json(fields["profile"])})
