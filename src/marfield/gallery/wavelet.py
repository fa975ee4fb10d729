"""MAR-wavelet models of fractional Brownian motion."""

import numpy as np
import pywt

import marfield as mf
from marfield.gallery.page import Page


def run(page: Page) -> None:
    rough = mf.FractionalBrownian(hurst=0.3)
    exact = rough(np.arange(1, 65) / 64)
    haar = np.hstack(pywt.wavedec(np.eye(64), "haar"))
    realized = {"Independent Haar": haar * np.diag(haar.T @ exact @ haar) @ haar.T}
    sizes = [1]
    for name, internal in ("haar", False), ("db2", False), ("db2", True), ("db4", True):
        model = mf.wavelet_model(exact, wavelet=name, internal=internal)
        realized[f"{name}, internal" if internal else name] = model.covariance()
        sizes.append(int(model.state_dims[1]))
    errors = {name: np.abs(matrix - exact) for name, matrix in realized.items()}
    rows = [
        (name, size, np.linalg.norm(error) / np.linalg.norm(exact))
        for (name, error), size in zip(errors.items(), sizes, strict=True)
    ]
    page.table(["H = 0.3 at 64 times", "State size", "Relative error of the covariance"], rows)
    page.images("errors", errors, cmap="magma")

    size = page.pick(small=300, default=10_000, full=500_000)
    with page.figure("paths", 1, 2) as panels:
        for axes, name in zip(panels, ("haar", "db2"), strict=True):
            model = mf.wavelet_model(rough, size, wavelet=name, workers=page.workers)
            axes.plot(model.sample(2, rng=0).T, linewidth=0.4)
            axes.set(title=f"Samples of the {name} model", xlabel="Time")
