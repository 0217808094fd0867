import pytest
from report.pages import spectra

from widefit import SIMPLS
from widefit.report import write_report
from widefit.validation import validate


@pytest.fixture
def write(tmp_path):
    def page(*args, **options):
        write_report(tmp_path / "report.html", *args, **options)
        return tmp_path / "report.html"

    return page


@pytest.fixture(scope="session")
def calibration():
    """Spectra in which row 7 has a wrong reference value, and row 11 a spike."""
    X, y = spectra()
    y[7] += 3
    X.iloc[11, 3] += 2
    model = SIMPLS(cv=3).fit(X, y)
    return model, X, y, validate(model, X, y, cv=3)
