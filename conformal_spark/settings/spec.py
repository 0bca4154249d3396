"""What to calibrate and what to promise."""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    FiniteFloat,
    ValidationError,
    model_validator,
)

from conformal_spark.outputs.base import Output
from conformal_spark.outputs.interval import Interval
from conformal_spark.rules.base import Rule
from conformal_spark.rules.pac import PacRule
from conformal_spark.rules.rank import RankRule
from conformal_spark.settings.alphas import Alphas, suffixes
from conformal_spark.settings.bins import Bins
from conformal_spark.settings.conflicts import conflicts
from conformal_spark.settings.names import (
    Grouping,
    columns_of,
    folded,
    mentions,
)
from conformal_spark.settings.roles import (
    METHOD_ROLES,
    ROLES,
    Filler,
    ModelRef,
    Role,
    RolePerAlpha,
    output_column,
)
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
    low: RolePerAlpha | None = None
    high: RolePerAlpha | None = None
    features: Names = ()
    alpha: Alphas = 0.1
    group_by: Columns = ()
    also_protect: Annotated[tuple[SomeColumns, ...], Field(max_length=16), OneOrMany] = ()
    segments: Annotated[tuple[SomeColumns, ...], Field(max_length=64), OneOrMany] = ()
    discover: Columns = ()
    derive: dict[Name, Name] = Field(default_factory=dict, max_length=200)
    bins: dict[Name, Bins] = Field(default_factory=dict, max_length=64)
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

    @model_validator(mode="before")
    @classmethod
    def _learned_scale_is_used(cls, keys: dict[str, Any]) -> dict[str, Any]:
        is_learned = isinstance(keys.get("scale"), dict) and keys["scale"].get("learn_from")
        return {"method": "normalized", **keys} if is_learned else keys

    def replace(self, **changes: Any) -> "Spec":
        return Spec(**{name: getattr(self, name) for name in Spec.model_fields} | changes)

    def _problems(self) -> Iterator[str]:
        return conflicts(self)

    @cached_property
    def level_roles(self) -> tuple[dict[str, str], ...]:
        """For each alpha, the role behind each setting: `low` is `low_90` if it is a list."""
        return tuple(
            {
                name: name + suffix if isinstance(getattr(self, name), tuple) else name
                for name in METHOD_ROLES[self.method]
            }
            for suffix in suffixes(self.alpha)
        )

    @cached_property
    def roles(self) -> dict[str, Filler]:
        """The columns or models that the method reads."""
        return {
            role: setting[level] if isinstance(setting := getattr(self, name), tuple) else setting
            for level, roles in enumerate(self.level_roles)
            for name, role in roles.items()
        }

    def with_roles(self, changed: Mapping[str, Filler]) -> "Spec":
        """A copy in which some of `roles` have another column or model."""
        roles, settings = {**self.roles, **changed}, {}
        for name in METHOD_ROLES[self.method]:
            each = tuple(roles[at_level[name]] for at_level in self.level_roles)
            settings[name] = each if isinstance(getattr(self, name), tuple) else each[0]
        return self.replace(**settings)

    def at_level(self, level: int, values: Mapping[str, Any]) -> dict[str, Any]:
        """Of the values of all roles, those of one alpha, by setting."""
        return {name: values[role] for name, role in self.level_roles[level].items()}

    @property
    def has_band_per_alpha(self) -> bool:
        return self.level_roles[0] != self.level_roles[-1]

    def only(self, level: int) -> "Spec":
        """For one of the alphas alone."""
        lists = {n: s[level] for n in ROLES if isinstance(s := getattr(self, n), tuple)}
        return self.replace(alpha=self.alphas[level], **lists)

    @cached_property
    def model_roles(self) -> dict[str, ModelRef]:
        return {role: one for role, one in self.roles.items() if isinstance(one, ModelRef)}

    @cached_property
    def role_columns(self) -> dict[str, str]:
        """The column of each role, once the models have run."""
        return {r: s if isinstance(s, str) else output_column(r) for r, s in self.roles.items()}

    @property
    def alphas(self) -> tuple[float, ...]:
        return self.alpha if isinstance(self.alpha, tuple) else (self.alpha,)

    @cached_property
    def output_kind(self) -> Output:
        """What the method issues."""
        return Interval(self.sides, self.bounds, self.whole_numbers, self.has_band_per_alpha)

    @cached_property
    def answer_columns(self) -> tuple[dict[str, str], ...]:
        """For each alpha, the column of each part of its answer, and of its `status`."""
        output = self.output_kind
        return tuple(
            {part: f"{output.name}_{part}{suffix}" for part in (*output.parts, "status")}
            for suffix in suffixes(self.alpha)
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

    def is_predicted(self, name: str) -> bool:
        """Whether the column is a model's output."""
        return folded(name) in map(output_column, self.model_roles)

    def inputs_behind(self, names: Iterable[str]) -> Grouping:
        """With bins replaced by what they cut, and without the models' outputs."""
        binned = {folded(name): bins.of for name, bins in self.bins.items()}
        found = (binned.get(folded(name), name) for name in names)
        return columns_of([tuple(name for name in found if not self.is_predicted(name))])

    @cached_property
    def model_features(self) -> Grouping:
        """The input columns that the roles' models list."""
        return self.inputs_behind(n for one in self.model_roles.values() for n in one.features)

    @cached_property
    def interval_inputs(self) -> Grouping:
        """The input or derived columns that a row's interval is computed from."""
        read = ((s,) if isinstance(s, str) else s.features for s in self.roles.values())
        return self.inputs_behind(columns_of([self.group_columns, *read, self.features]))

    @cached_property
    def defining_bins(self) -> dict[str, Bins]:
        """Those that are groups, under the name that the grouping spells."""
        bins = {folded(name): one for name, one in self.bins.items()}
        return {name: bins[folded(name)] for name in self.group_columns if folded(name) in bins}

    @property
    def defining_derive(self) -> dict[str, str]:
        """The derived columns that intervals depend on, directly or through one another."""
        used: dict[str, str] = {}
        inputs = set(map(folded, self.interval_inputs))
        for name, expression in reversed(self.derive.items()):
            if folded(name) in inputs or mentions(" ".join(used.values()), name):
                used[name] = expression
        return dict(reversed(used.items()))
