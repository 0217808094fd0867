"""`widefit predict`: one row of predictions for each row of a table, in order."""

import pkgutil
import warnings
from collections import UserDict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from widefit.cli.batch import Batch
from widefit.cli.envelope import TableOptions
from widefit.cli.messages import say
from widefit.cli.new_samples import new_samples
from widefit.cli.options import Reading
from widefit.cli.results import Columns, check_inputs, classes_of, predicted_columns
from widefit.cli.staging import staged
from widefit.cli.wording import reworded
from widefit.core import saving
from widefit.core.types import Array
from widefit.envelope.fitted import FittedTable
from widefit.tables.layout import Layout
from widefit.tables.writing import write_table


class _Classes(UserDict):
    """Classes that are imported when they are asked for, since only scans need nibabel."""

    def __getitem__(self, name: str) -> Any:
        return pkgutil.resolve_name(self.data[name])


# What stands for each estimator, and predicts without scikit-learn.
WITHOUT_FITTING = _Classes(
    dict.fromkeys(("EnvelopePLSRegressor", "SIMPLS", "SparsePLS"), "widefit.envelope.fitted:TableRegressor"),
    EnvelopePLSClassifier="widefit.envelope.fitted:TableClassifier",
    TensorGEERegressor="widefit.tensor.fitted:ScanRegressor",
    TensorGEEClassifier="widefit.tensor.fitted:ScanClassifier",
)


def predict_table(
    model_path: Path,
    path: Path,
    given: Layout,
    out: Path,
    overwrite: bool,
    history: Path | None = None,
    form: TableOptions | None = None,
    reading: Reading | None = None,
) -> None:
    """Write the predictions of a saved model. The parts named in `given` replace those that the model remembers."""
    form = form or TableOptions()
    check_inputs([out], filter(None, (model_path, path, history, form.reference)))
    model = saving.read(model_path, WITHOUT_FITTING)
    layout = layout_of(model, given)
    reading = with_codes(reading or Reading(), layout)
    if history and not layout.subject:
        raise ValueError("--history needs a model from `widefit fit tensor`. Leave it out, or fit the model there.")
    check_options(model, given, form)
    with staged(out.parent, [out.name], overwrite) as draft, reworded() as wording:
        batch = _batch(model, path, layout, reading, form, history)
        table = batch.table
        check_inputs([out], table.files)
        table.require(replace(given, image=None).resolved(table).columns())
        wording.model = model
        values, extra, problems = batch.results()
        ids = [(name, table.text([name])[:, 0]) for name in batch.layout.identifiers() if name in table.columns]
        found = predicted_columns(values, classes_of(model), layout.responses)
        write_table(draft / out.name, [*ids, *_for_all_rows([*found, *extra.items()], problems)])
        if len(bad := np.flatnonzero(problems != "")):
            message = f"{len(bad)} of {len(table)} rows have no prediction, and the column 'problem' says why."
            warnings.warn(f"{message} The first is {table.place(bad[0])}: {problems[bad[0]]}.", stacklevel=1)
    if "outside" in extra:
        say("Outside", f"{extra['outside'].sum()} of {len(values)} rows lie outside the calibration")
    say("Wrote", f"{len(table)} rows of predictions to {out}")


def layout_of(model: Any, given: Layout) -> Layout:
    """The columns that a saved model remembers, with the parts in `given` in place of its own."""
    saved = vars(model).get("table_layout_", {})
    return Layout(**saved | {part: names for part, names in asdict(given).items() if names})


def with_codes[AnyReading: Reading](reading: AnyReading, layout: Layout) -> AnyReading:
    """What stood for no value at the fit still does."""
    return replace(reading, missing=[*reading.missing, *layout.missing])


def _batch(model: Any, path: Path, layout: Layout, reading: Reading, form: TableOptions, history: Path | None) -> Batch:
    if isinstance(model, FittedTable):
        return new_samples(path, model, layout, reading, form)
    from widefit.cli.new_visits import new_visits  # Only scans need nibabel.

    return new_visits(path, model, layout, reading, history)


def check_options(model: Any, given: Layout, form: TableOptions) -> None:
    """Refuse the options that belong to the other kind of model."""
    if is_table := isinstance(model, FittedTable):
        foreign = {"--image": bool(given.image), "--covariate": bool(given.covariates), "--offset": bool(given.offset)}
        foreign["--time"] = bool(given.time)
    else:
        foreign = {f"--{name.replace('_', '-')}": bool(value) for name, value in vars(form).items()}
        foreign["--ignore"] = bool(given.ignored)
    if used := [option for option, is_used in foreign.items() if is_used]:
        kind = "tables" if is_table else "images"
        raise ValueError(f"A model for {kind} does not take {' or '.join(used)}. Leave that out.")


def _for_all_rows(columns: Columns, problems: Array) -> Columns:
    """The columns, with empty cells in the rows that have problems, and those in a further column if there are any."""
    if (is_sound := problems == "").all():
        return columns
    cells = np.full((len(columns), len(problems)), "", object)
    cells[:, is_sound] = np.array([np.asarray(column, object) for _, column in columns])
    return [*zip([name for name, _ in columns], cells, strict=True), ("problem", problems)]
