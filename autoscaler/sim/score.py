from attrs import define


@define
class Score:
    """How well the instances that ran (supply) followed those that were needed (demand)."""

    seconds: float = 0.0
    short: float = 0.0
    over: float = 0.0
    instance_seconds: float = 0.0
    shortfall: float = 0.0
    surplus: float = 0.0
    supply_changes: int = 0
    demand_changes: int = 0
    actions: int = 0
    _last: tuple[int, int] | None = None

    def add(self, seconds: float, needed: int, desired: int, running: int) -> None:
        self.seconds += seconds
        # An instance costs money from when it is ordered.
        self.instance_seconds += seconds * desired
        gap = seconds * abs(needed - running) / max(needed, 1)
        if running < needed:
            self.short, self.shortfall = self.short + seconds, self.shortfall + gap
        elif running > needed:
            self.over, self.surplus = self.over + seconds, self.surplus + gap
        if self._last:
            self.demand_changes += needed != self._last[0]
            self.supply_changes += running != self._last[1]
        self._last = needed, running

    def as_json(self) -> dict[str, float]:
        seconds = self.seconds or 1
        figures = {
            "time_short_seconds": self.short,
            "instance_hours": self.instance_seconds / 3600,
            "actions": self.actions,
            "under_provisioning_accuracy": self.shortfall / seconds,
            "over_provisioning_accuracy": self.surplus / seconds,
            "under_provisioning_timeshare": self.short / seconds,
            "over_provisioning_timeshare": self.over / seconds,
            "jitter_per_hour": (self.supply_changes - self.demand_changes) / seconds * 3600,
        }
        return {name: round(value, 6) for name, value in figures.items()}


@define
class SizeScore:
    """How well what a task reserved of one resource followed its use."""

    seconds: float = 0.0
    """Those in which it ran."""
    unused: float = 0.0
    above: float = 0.0
    kills: int = 0
    resizes: int = 0
    undone: int = 0

    def add(self, seconds: float, use: float | None, reserved: int) -> None:
        if use is not None and reserved:
            self.seconds += seconds
            self.unused += seconds * max(1 - use / reserved, 0)
            self.above += seconds * (use > reserved)

    @property
    def slack(self) -> float:
        return self.unused / (self.seconds or 1)

    def as_json(self) -> dict[str, float]:
        shares = {"slack": round(self.slack, 6), "time_above_seconds": round(self.above, 3)}
        return shares | {"kills": self.kills, "resizes": self.resizes, "undone": self.undone}
