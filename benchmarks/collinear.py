"""The paper's own route on collinear spectra. Its paths can take minutes, so these rows run only on request."""

from tables import fit_row, lasso
from workloads import capped, sized, spectra

from widefit import EnvelopePLSRegressor


def rows():
    yield fit_row("Envelope on short spectra, automatic", EnvelopePLSRegressor(), spectra(sized(200, 100), 30), lasso)
    data = spectra(sized(170, 50), capped(100, 30))
    for d in (5, "auto"):
        yield fit_row(f"Envelope on spectra, d={d}, by bic", EnvelopePLSRegressor(d, criterion="bic"), data, lasso)
