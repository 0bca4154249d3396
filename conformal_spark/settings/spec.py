"""What to calibrate and what to promise."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    FiniteFloat,
    ValidationError,
)

from conformal_spark.outputs.base import Output
from conformal_spark.outputs.interval import Interval
from conformal_spark.rules.base import Rule
from conformal_spark.rules.pac import PacRule
from conformal_spark.rules.rank import RankRule
from conformal_spark.settings.alphas import Alphas
from conformal_spark.settings.names import (
    OVERALL,
    Grouping,
    columns_of,
    folded,
    grouping_name,
    mentions,
)
from conformal_spark.settings.roles import METHOD_ROLES, ROLES, ModelRef, Role
from conformal_spark.settings.validation import AnyCase, Name, Names, OneOrMany, Section, explain

_SIDES = {"symmetric": ("both",), "equal": ("lower", "upper")}


Columns = Annotated[tuple[Name, ...], Field(max_length=16), OneOrMany]
SomeColumns = Annotated[tuple[Name, ...], Field(min_length=1, max_length=16), OneOrMany]


def _distinct(groupings: Iterable[Grouping]) -> tuple[Grouping, ...]:
    by_columns: dict[frozenset[str], Grouping] = {}
    for grouping in groupings:
        by_columns.setdefault(frozenset(map(folded, grouping)), grouping)
    return tuple(by_columns.values())


class Spec(Section):
    """The settings of a calibration. docs/configuration.md describes each."""

    label: Name
    method: Annotated[Literal["absolute", "normalized", "cqr"], AnyCase] = "absolute"
    prediction: Role | None = None
    scale: Role | None = None
    low: Role | None = None
    high: Role | None = None
    features: Names = ()
    alpha: Alphas = 0.1
    group_by: Columns = ()
    also_protect: Annotated[tuple[SomeColumns, ...], Field(max_length=16), OneOrMany] = ()
    segments: Annotated[tuple[SomeColumns, ...], Field(max_length=64), OneOrMany] = ()
    discover: Columns = ()
    derive: dict[Name, Name] = Field(default_factory=dict, max_length=200)
    tails: Annotated[Literal["symmetric", "equal", "upper", "lower"], AnyCase] = "symmetric"
    delta: Annotated[float, Field(gt=0, le=0.5)] | None = None
    bounds: tuple[FiniteFloat | None, FiniteFloat | None] = (None, None)
    whole_numbers: bool = False
    small_groups: Annotated[Literal["unbounded", "pool", "fail"], AnyCase] = "unbounded"
    min_group_size: Annotated[int, Field(ge=1, le=10**12)] | None = None
    max_invalid_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    keep: Names | None = None
    engine: Annotated[Literal["auto", "pandas_udf"], AnyCase] = "auto"

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise explain(error, type(self)) from None

    def replace(self, **changes: Any) -> "Spec":
        return Spec(**{name: getattr(self, name) for name in Spec.model_fields} | changes)

    def _problems(self) -> Iterator[str]:
        for role in METHOD_ROLES[self.method]:
            if getattr(self, role) is None:
                yield f"method {self.method} needs `{role}`. Set it to a column or a model."
        known_in_advance = [*self.key_columns, *self.discover, *self.features, *self.derive]
        for source in filter(None, (getattr(self, role) for role in ROLES)):
            known_in_advance += [source] if isinstance(source, str) else source.features
        if folded(self.label) in map(folded, known_in_advance):
            yield (
                f"the label '{self.label}' is also used as a group, segment, feature, derived "
                "column or prediction. Those must be known at prediction time: remove it there."
            )
        for grouping in (self.group_by, *self.also_protect, *self.segments):
            if len(set(map(folded, grouping))) < len(grouping):
                yield f"[{', '.join(grouping)}] repeats a column. List each once."
            if grouping == (OVERALL,) or any("," in name for name in grouping):
                yield (
                    f"'{grouping_name(grouping)}' cannot name a group column. Write several "
                    "columns as a list, [a, b], or give the column another name under `derive`."
                )
        floor, ceiling = self.bounds
        if floor is not None and ceiling is not None and floor >= ceiling:
            yield "bounds must be [lowest, highest]. Put the smaller number first."
        if self.whole_numbers and any(end and end % 1 for end in self.bounds):
            yield "with `whole_numbers`, bounds must be whole too. Round them inward."
        if self.small_groups == "pool" and self.delta is not None:
            yield (
                "`small_groups: pool` with `delta` has no guarantee: the pool is not an "
                "independent sample of the rows that it serves. Remove one of the two."
            )

    @property
    def roles(self) -> dict[str, str | ModelRef]:
        """The columns or models that the method reads."""
        return {role: getattr(self, role) for role in METHOD_ROLES[self.method]}

    @property
    def alphas(self) -> tuple[float, ...]:
        return self.alpha if isinstance(self.alpha, tuple) else (self.alpha,)

    @cached_property
    def output_kind(self) -> Output:
        """What the method issues."""
        return Interval(self.sides, self.bounds, self.whole_numbers)

    @cached_property
    def answer_columns(self) -> tuple[dict[str, str], ...]:
        """For each alpha, the column of each part of its answer, and of its `status`."""
        levels = ((100 - 100 * Decimal(repr(alpha))).normalize() for alpha in self.alphas)
        suffixes = [f"_{level:f}".replace(".", "_") for level in levels]
        output = self.output_kind
        return tuple(
            {part: f"{output.name}_{part}{suffix}" for part in (*output.parts, "status")}
            for suffix in (suffixes if isinstance(self.alpha, tuple) else [""])
        )

    @property
    def sides(self) -> tuple[str, ...]:
        return _SIDES.get(self.tails, (self.tails,))

    @property
    def finite_ends(self) -> int:
        return 1 if self.tails in ("upper", "lower") else 2

    @property
    def strictest(self) -> int:
        """The index of the smallest alpha, which asks the most of a group."""
        return self.alphas.index(min(self.alphas))

    @property
    def rank_rules(self) -> tuple[Rule, ...]:
        """One rule for each alpha. Two tails share alpha and delta equally."""
        shares = len(self.sides)
        alphas = (Decimal(repr(alpha)) / shares for alpha in self.alphas)
        if self.delta is None:
            return tuple(map(RankRule, alphas))
        return tuple(PacRule(alpha, self.delta / shares) for alpha in alphas)

    @property
    def rows_needed(self) -> tuple[int, ...]:
        """For each alpha, the size below which a group is small."""
        sizes = [max(rule.fewest_rows, self.min_group_size or 0) for rule in self.rank_rules]
        # One pool serves all levels, or their intervals would not be nested.
        return tuple(max(sizes) if self.small_groups == "pool" else size for size in sizes)

    @property
    def protected(self) -> tuple[Grouping, ...]:
        """The groupings that get thresholds, `group_by` first."""
        return _distinct([self.group_by, *self.also_protect])

    @property
    def reported(self) -> tuple[Grouping, ...]:
        """The groupings of the coverage table."""
        return _distinct([(), *self.protected, *self.segments])

    @property
    def group_columns(self) -> Grouping:
        return columns_of(self.protected)

    @property
    def key_columns(self) -> Grouping:
        return columns_of(self.reported)

    @cached_property
    def model_features(self) -> Grouping:
        """The features that the roles' models list."""
        return columns_of(s.features for s in self.roles.values() if isinstance(s, ModelRef))

    @cached_property
    def interval_inputs(self) -> Grouping:
        """The columns that a row's interval is computed from."""
        read = ((s,) if isinstance(s, str) else s.features for s in self.roles.values())
        return columns_of([self.group_columns, *read, self.features])

    @property
    def defining_derive(self) -> dict[str, str]:
        """The derived columns that intervals depend on, directly or through one another."""
        used: dict[str, str] = {}
        inputs = set(map(folded, self.interval_inputs))
        for name, expression in reversed(self.derive.items()):
            if folded(name) in inputs or mentions(" ".join(used.values()), name):
                used[name] = expression
        return dict(reversed(used.items()))
