"""From the options of `fit envelope` to an unfitted model."""

from typing import Any

import widefit
from widefit.cli.envelope import AbundanceOptions, EnvelopeOptions, SpectraOptions
from widefit.cli.study import most_classes
from widefit.core.checks import listing
from widefit.core.preprocessing import Preprocessor

MODELS = {"envelope": "EnvelopePLSRegressor", "simpls": "SIMPLS", "sparse-pls": "SparsePLS"}


def table_model(options: EnvelopeOptions, spectra: SpectraOptions, omics: AbundanceOptions) -> Any:
    """The model, with the arguments that do not depend on the table."""
    settings = options.given()
    name = settings.pop("model", "envelope")
    model = getattr(widefit, MODELS[name])()
    if name == "envelope" and most_classes(options.family):
        model = widefit.EnvelopePLSClassifier()
        del settings["family"]
    if unknown := [f"--{key.replace('_', '-')}" for key in settings if key not in model.get_params()]:
        kind = f"--model {name}" if name != "envelope" else f"--family {options.family or 'gaussian'}"
        raise ValueError(f"{kind} does not take {listing(unknown)}. Leave that out, or choose another model.")
    return model.set_params(**settings, preprocess=_preprocess(spectra, omics))


def _preprocess(spectra: SpectraOptions, omics: AbundanceOptions) -> Preprocessor | None:
    if spectra != SpectraOptions() and omics != AbundanceOptions():
        raise ValueError(
            "The options for spectra do not go with --abundances, --normalise, --impute or --log. Drop some."
        )
    if spectra != SpectraOptions():
        ranges, settings = spectra.wavelengths, dict(vars(spectra))
        settings["wavelengths"] = ranges[0] if ranges and len(ranges) == 1 else ranges
        return widefit.Spectra(**settings)
    if omics == AbundanceOptions():
        return None
    usual = widefit.Abundances() if omics.abundances else widefit.Abundances(None, False, None)
    return widefit.Abundances(omics.normalise or usual.normalise, omics.log or usual.log, omics.impute or usual.impute)
