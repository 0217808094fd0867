"""The scikit-learn base of every model."""

import os

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widefit.core import saving

# glibc gives freed arrays back to the system, and faults the next ones in page by page, until it has once freed a
# larger block of up to 32 MiB: see mallopt(3). That can take a third of a small fit. This block is never touched.
np.empty(31 * 2**20, np.uint8)


class SavedModel(saving.Restorable, BaseEstimator):
    """An estimator whose whole fitted state is in attributes that `save` can write."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path`, whole or not at all. Only a nonlinear model's file holds training rows."""
        check_is_fitted(self)
        arguments = self.get_params(deep=False)
        # Given folds name the training rows and serve only `fit`, so their description is kept.
        if isinstance(cv := arguments.get("cv"), list | tuple):
            arguments["cv"] = f"{type(cv).__name__} of {len(cv)}"
        elif not (cv is None or np.isscalar(cv)):
            arguments["cv"] = repr(cv)
        saving.write(path, self, arguments)
