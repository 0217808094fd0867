"""Which column of a table plays which part."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Column names by part. `fit` saves this with the model, as the dict `table_layout_`, for `predict` to use."""

    responses: list[str] = field(default_factory=list)
    predictors: list[str] = field(default_factory=list)
    image: str | None = None
    covariates: list[str] = field(default_factory=list)
    id: str | None = None
    group: str | None = None
    subject: str | None = None
    time: str | None = None
    ignored: list[str] = field(default_factory=list)

    def parts(self) -> dict[str, list[str]]:
        """The columns of each part that has any."""
        return {part: [names] if isinstance(names, str) else names for part, names in asdict(self).items() if names}

    def columns(self) -> list[str]:
        """Every column that has a part."""
        return [name for names in self.parts().values() for name in names]

    def others(self, columns: Iterable[str]) -> list[str]:
        """Those of `columns` that have no part."""
        taken = set(self.columns())
        return [name for name in columns if name not in taken]

    def identifiers(self) -> list[str]:
        """The columns that tell the user which row is which."""
        return [name for name in dict.fromkeys((self.id, self.group, self.subject, self.time)) if name]

    def check(self) -> None:
        """Refuse a column with two parts. Only an identifier may serve twice, as a time that is also a covariate."""
        seen: dict[str, str] = {}
        for part, names in self.parts().items():
            identifies = part in ("id", "group", "subject", "time")
            for name in names:
                if name in seen and (not identifies or seen[name] == "responses"):
                    raise ValueError(f"Column {name!r} is named twice, under {seen[name]} and {part}. Name it once.")
                seen[name] = part
