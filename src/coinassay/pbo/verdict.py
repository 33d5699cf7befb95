"""The verdict as it is stored and printed, and the settings that shape it."""

from html import escape

from pydantic import BaseModel, ConfigDict, Field

from coinassay.pbo.overfitting import MAX_BLOCKS
from coinassay.settings import Settings

_MARKS = {True: "passed", False: "FAILED", None: "not judged"}


class VerdictSettings(Settings):
    """What an agent has to show to be accepted."""

    blocks: int = Field(default=14, ge=2, le=MAX_BLOCKS, multiple_of=2)
    """S, the even number of blocks that CSCV cuts the validation returns into."""
    alpha: float = Field(default=0.10, gt=0, le=0.5)
    """The selection is overfitted when PBO is at least this."""
    median_exception: bool = True
    """Excuse a high PBO when the median trial has an edge of its own."""
    significance: float = Field(default=0.05, gt=0, lt=0.5)
    """The one-sided level of the edge test and of the test period's veto."""
    min_position_changes: int = Field(default=30, ge=1)
    """The fewest changes of position, not counting each episode's first purchase."""


class Check(BaseModel):
    """One condition of acceptance. `passed` is None when there was nothing to judge it by."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    value: float | None
    threshold: float | None
    passed: bool | None
    reason: str


class Verdict(BaseModel):
    """Whether the winner of a search is accepted, and why. `str()` gives it as plain text."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    accepted: bool
    pbo: float
    """On the paper's T'×H matrix."""
    pbo_calendar: float
    checks: tuple[Check, ...]
    """Selection, edge, substance and veto, in that order."""
    paper_overfitted: bool
    """The paper's own decision, which looks at `pbo` alone."""
    paper_decision: str
    """That decision as a sentence."""
    summary: str
    """One sentence that starts with "Accepted", "Rejected" or "Inconclusive"."""
    winner: str
    attempts: int
    agent_hash: str | None = None
    """The stored agent that this verdict is about."""

    def __str__(self) -> str:
        checks = [f"  {c.name}: {_MARKS[c.passed]}. {c.reason}" for c in self.checks]
        return "\n".join([self.summary, *checks, self.paper_decision])

    def _repr_html_(self) -> str:
        checks = "".join(
            f"<li><b>{escape(c.name)}: {_MARKS[c.passed]}.</b> {escape(c.reason)}</li>"
            for c in self.checks
        )
        return (
            f"<p><b>{escape(self.summary)}</b></p><ul>{checks}</ul>"
            f"<p>{escape(self.paper_decision)}</p>"
        )
