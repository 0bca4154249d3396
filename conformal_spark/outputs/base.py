"""What every output decides. Values are of whichever kind the given `Ops` work on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from conformal_spark.outputs.ops import Ops

Values = Mapping[str, Any]


class Answer(NamedTuple):
    """What a row gets at one alpha."""

    parts: dict[str, Any]
    is_empty: Any


class Output(Protocol):
    """A kind of answer, such as an interval. `roles` has a row's predictions, by role."""

    @property
    def name(self) -> str:
        """Starts the names of its columns."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The columns of an answer, besides its status."""

    @property
    def slots(self) -> tuple[str, ...]:
        """What a group has a threshold for: each side, or each class."""

    def is_usable(self, ops: Ops, roles: Values) -> Any:
        """Whether the row can get an answer."""

    def score(self, ops: Ops, roles: Values, label: Any, slot: str) -> Any:
        """The smallest threshold of this slot whose answer holds the label."""

    def answers(
        self, ops: Ops, roles: Sequence[Values], thresholds: Sequence[Values]
    ) -> list[Answer]:
        """One for each level's roles and {slot: threshold}, which are given widest first."""

    def misses(self, parts: Values, label: Any) -> dict[str, Any]:
        """Whether the answer misses the label, in each way that it can. No two hold at once."""

    def size(self, parts: Values) -> Any:
        """How vague the answer is."""

    def overshoot(self, ops: Ops, parts: Values, label: Any) -> Any:
        """By how much the answer misses the label; 0 if it does not."""
