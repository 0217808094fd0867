"""Draws the README's figure: `python docs/figures/tecator.py`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

import widefit
from widefit import plot

meats = widefit.datasets.load_tecator()
X, y = meats.data, meats.target["fat"]
model = widefit.EnvelopePLSRegressor().fit(X, y)
target, pictures = Path(__file__).with_suffix(".png"), []
for figure in (plot.predictions(widefit.validate(model, X, y), ["fat (%)"]), plot.coefficients(model, ["fat (%)"])):
    figure.set_figheight(3.4)
    figure.savefig(target, dpi=100, facecolor="white")
    pictures.append(imread(target))
both = Figure(frameon=False)
both.figimage(np.hstack(pictures), resize=True)
both.savefig(target, dpi=100)
