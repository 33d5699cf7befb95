"""The [cv] section."""

from typing import Literal, Self

from pydantic import Field, model_validator

from coinassay.cv.splitters import CombinatorialPurgedCV, PurgedKFold, Split, Splitter, WalkForward
from coinassay.errors import InputError
from coinassay.settings import Settings

MAX_SPLITS = 1_000


class CvSettings(Settings):
    """How the training period is split for validation."""

    method: Literal["cpcv", "kfold", "walk_forward"] = "cpcv"
    """Combinatorial purged cross-validation, purged k-fold, or an expanding walk-forward."""

    groups: int = Field(5, ge=2, le=MAX_SPLITS)
    """The number of equal, consecutive groups that the training period is cut into."""

    validation_groups: int | None = Field(None, ge=1)
    """For `cpcv`, the groups that each split validates (unset: 2). For `walk_forward`, how many
    of the last groups are validated, one split each (unset: 1)."""

    purge_bars: int | None = Field(None, ge=0)
    """Training bars dropped on both sides of a validation group. Unset: one decision interval."""

    embargo_bars: int | None = Field(None, ge=0)
    """Further training bars dropped after a validation group. Unset: the longest feature
    lookback."""

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        if self.method == "kfold" and self.validation_groups not in (None, 1):
            raise InputError('"kfold" validates one group a split. Remove validation_groups.')
        if self.splitter().get_n_splits() > MAX_SPLITS:
            raise InputError(
                f"{self.groups} groups give more splits than the limit of {MAX_SPLITS:,}. "
                "Lower groups or validation_groups."
            )
        return self

    def splitter(self, purge_bars: int = 0, embargo_bars: int = 0) -> Splitter:
        """The splitter described. The arguments stand in for the settings left unset."""
        gaps = {
            "purge_bars": purge_bars if self.purge_bars is None else self.purge_bars,
            "embargo_bars": embargo_bars if self.embargo_bars is None else self.embargo_bars,
        }
        if self.method == "kfold":
            return PurgedKFold(self.groups, **gaps)
        if self.method == "walk_forward":
            return WalkForward(self.groups, self.validation_groups or 1, **gaps)
        return CombinatorialPurgedCV(self.groups, self.validation_groups or 2, **gaps)

    def splits(self, rows: range, purge_bars: int = 0, embargo_bars: int = 0) -> list[Split]:
        """Split `rows` into groups of exactly equal length, so that returns align by position.

        The remainder, fewer rows than there are groups, is dropped from the start.
        """
        splitter = self.splitter(purge_bars, embargo_bars)
        remainder = len(rows) % self.groups if len(rows) >= splitter.min_rows else 0
        return splitter.splits(rows[remainder:])
