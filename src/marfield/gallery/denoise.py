"""Hidden Markov trees of wavelets, on the Doppler signal and on a photograph."""

from pathlib import Path

import matplotlib
import numpy as np

import marfield as mf
from marfield.files.photographs import read_photograph
from marfield.gallery.page import Page


def run(page: Page) -> None:
    rng = np.random.default_rng(0)
    portrait = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
    photograph = read_photograph(page.file or portrait)
    step = page.pick(small=8, default=2, full=1) if page.file is None else 1
    clean = photograph.values[::step, ::step].mean(axis=2) / (257 if photograph.deep else 1)
    rows = []
    for sigma in 50, 10, 25:
        noisy = rng.normal(clean, sigma)
        result = mf.denoise(noisy, workers=page.workers)
        errors = np.nanmean((np.stack([noisy, result.mean]) - clean) ** 2, axis=(1, 2))
        rows.append((sigma, result.noise_variance**0.5, *10 * np.log10(255**2 / errors)))
    page.table(["Noise", "Estimated", "PSNR before, dB", "After"], sorted(rows))
    panels = {"Clean": clean, "With noise of 25": noisy, "Denoised": result.mean}
    page.images("photograph", panels, cmap="gray", vmin=0, vmax=255)

    time = np.arange(1, 1025) / 1024
    signal = np.sqrt(time * (1 - time)) * np.sin(2.1 * np.pi / (time + 0.05))
    signal *= 7 / signal.std()
    noisy = rng.normal(signal, 1.0)
    plain = mf.denoise(noisy, wavelet="db4", levels=7, states=2, shifts=1)
    result = mf.denoise(noisy, workers=page.workers)
    estimates = {"Noisy": noisy, "One db4 tree": plain.mean, "Default": result.mean}
    squares = [(name, np.mean((each - signal) ** 2)) for name, each in estimates.items()]
    page.table(["Doppler signal", "Mean squared error"], squares)
    with page.figure("doppler", 2, 1, panel=(9.0, 2.8)) as (whole, error):
        whole.plot(time, noisy, color="0.7", linewidth=0.5, label="Noisy")
        whole.plot(time, result.mean, "k", linewidth=0.8, label="Denoised")
        whole.legend()
        error.fill_between(time, -1.96 * result.std, 1.96 * result.std, color="0.88")
        error.plot(time, result.mean - signal, linewidth=0.8)
        error.set(title="Error and its 95 % interval", xlabel="Time")
