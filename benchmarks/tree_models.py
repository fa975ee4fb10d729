"""Time the tree models against their peers, and score what they estimate.

python benchmarks/tree_models.py [PART ...]

By default the parts that measure time: scaling, fractal, discrete, flow and denoise. Those that
measure accuracy are psnr, texture, groundwater and hurst.
"""

import warnings
from functools import partial

import numpy as np
from harness import measure, report, run_parts
from scipy import ndimage, sparse

import marfield as mf

RNG = np.random.default_rng(0)


def smoothed(model: mf.TreeModel) -> tuple:
    """Return means and error bars, with every tenth entry of the field measured."""
    index = np.arange(0, model.size, 10)
    posterior = mf.condition(model, mf.Observations(np.cos(index), 0.1, index=index))
    return posterior.mean, posterior.std


def square(leaves: int) -> tuple[int, int]:
    return (round(leaves**0.5),) * 2


def designated(leaves: int) -> tuple:
    waves = np.cos(np.arange(1, 4)[:, None] * np.linspace(0, 9, leaves))
    return smoothed(mf.designate(mf.brownian_model(np.arange(leaves)), waves))


def overlapped(prior: object, leaves: int) -> tuple:
    overlap = mf.Overlap(square(leaves // 4))
    posterior = overlap.condition(overlap.realize(prior), np.ones(overlap.shape), 0.1)
    return posterior.mean, posterior.std


def hidden(leaves: int) -> object:
    tree = mf.DiscreteTree((np.arange(2 * leaves - 1) - 1) // 2, [0.5, 0.5], np.eye(2) * 0.8 + 0.1)
    return tree.marginals(np.r_[np.full(leaves - 1, -1), np.arange(leaves) % 3 % 2])


def particles(leaves: int) -> object:
    return mf.particle_beliefs(
        (np.arange(2 * leaves - 1) - 1) // 2,
        lambda nodes, x: -(x**2) / 2,
        lambda nodes, above, x: -((x - above) ** 2) / 20,
        (0.0, 1.0),
        particles=10,
        rounds=1,
        least_effective_size=1,
        rng=0,
    )


def scaling() -> None:
    decay, rough = mf.Matern(length=30, smoothness=0.5), mf.FractionalBrownian(hurst=0.3)
    patterns = {"white": RNG.normal(size=(64, 64)), "streaks": RNG.normal(size=(64, 64)).cumsum(0)}
    textures = mf.Textures.learn(patterns)
    jobs = {
        "Fractal, series": lambda n: smoothed(mf.Fractal()(n)),
        "Fractal, image": lambda n: smoothed(mf.Fractal()(square(n))),
        "Brownian motion": lambda n: smoothed(mf.brownian_model(np.arange(n))),
        "Midpoint, exponential": lambda n: smoothed(mf.midpoint_model(decay, np.arange(n))),
        "Three designated functionals": designated,
        "Average of 8 fractal trees": lambda n: mf.average_shifts(
            mf.Fractal(), np.ones(square(n)), 0.1
        ),
        "Overlap, fractal": partial(overlapped, mf.Fractal()),
        "Overlap, states of 16": partial(overlapped, decay),
        "Haar, fBm": lambda n: smoothed(mf.wavelet_model(rough, n)),
        "db2, stationary": lambda n: smoothed(mf.wavelet_model(decay, n, wavelet="db2")),
        "db2 internal, fBm": lambda n: smoothed(
            mf.wavelet_model(rough, n, wavelet="db2", internal=True)
        ),
        "Two textures' likelihoods": lambda n: textures.log_likelihoods(np.ones(square(n)), 0.1),
        "Discrete tree": hidden,
        "Particles, 10 a node": particles,
    }
    sizes = [2**14, 2**17, 2**20]
    print(
        f"{'Seconds to build and solve, by leaves':<38}", *(f"{n:>10,}" for n in sizes), "  Power"
    )
    for name, job in jobs.items():
        job(1024)
        seconds = [measure(partial(job, n), 2 if n < 1e6 else 1).seconds for n in sizes]
        power = np.polyfit(np.log(sizes), np.log(seconds), 1)[0]
        print(f"{name:<38}", *(f"{each:10.4f}" for each in seconds), f"{power:7.2f}", flush=True)


def fractal() -> None:
    import pyamg

    shape, noise = (1024, 1024), 0.01
    truth = mf.Fractal()(shape).sample(1, RNG).reshape(shape)
    seen = RNG.random(shape) < 0.1
    data = np.where(seen, RNG.normal(truth, noise**0.5), np.nan)
    line = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(1023, 1024))
    membrane = 100 * sparse.kronsum(line.T @ line, line.T @ line)
    J = (membrane + sparse.diags_array(seen.ravel() / noise)).tocsr()
    h = np.nan_to_num(data).ravel() / noise

    def ours() -> tuple:
        posterior = mf.condition(mf.Fractal()(shape), mf.Observations(data, noise))
        return posterior.mean, posterior.std

    def peer(solver: object) -> np.ndarray:
        return solver(J).solve(h, tol=1e-6, accel="cg")

    mine = measure(ours)
    z = (mine.value[0] - truth.ravel()) / mine.value[1]
    for name, solver in (
        ("PyAMG, RS", pyamg.ruge_stuben_solver),
        ("PyAMG, SA", pyamg.smoothed_aggregation_solver),
    ):
        theirs = measure(partial(peer, solver), 3)
        report(
            "1024 x 1024: means and variances", mine, name, theirs, f"errors / std {z.std():.3f}"
        )


def discrete() -> None:
    for size in 63, 255:
        _against_pgmpy(size)


def _against_pgmpy(size: int) -> None:
    from pgmpy import inference, models
    from pgmpy.factors.discrete import TabularCPD

    table, parent = np.array([[0.9, 0.1], [0.2, 0.8]]), (np.arange(size) - 1) // 2
    seen = mf.DiscreteTree(parent, [0.6, 0.4], table).sample(1, RNG)[0]
    seen[: size // 2] = -1
    names = [f"x{node}" for node in range(size)]
    hidden, evidence = names[: size // 2], {names[s]: int(seen[s]) for s in range(size // 2, size)}
    tables = [TabularCPD(names[0], 2, [[0.6], [0.4]])]
    tables += [TabularCPD(names[s], 2, table.T, [names[parent[s]]], [2]) for s in range(1, size)]
    network = models.DiscreteBayesianNetwork([(names[parent[s]], names[s]) for s in range(1, size)])
    network.add_cpds(*tables)
    graph, factors = models.FactorGraph(), [each.to_factor() for each in tables]
    graph.add_nodes_from(names)
    graph.add_factors(*factors)
    graph.add_edges_from((name, factor) for factor in factors for name in factor.variables)
    elimination = inference.VariableElimination(network)
    messages = inference.BeliefPropagationWithMessagePassing(graph)
    peers = {
        "pgmpy, VE": lambda: {
            name: elimination.query([name], evidence, show_progress=False) for name in hidden
        },
        "pgmpy, BP": lambda: messages.query(hidden, evidence),
    }
    mine = measure(lambda: mf.DiscreteTree(parent, [0.6, 0.4], table).marginals(seen), 200)
    for name, peer in peers.items():
        theirs = measure(peer, 2)
        error = np.abs(mine.value[: size // 2] - [theirs.value[h].values for h in hidden]).max()
        report(f"All marginals of {size} nodes", mine, name, theirs, f"differ by {error:.0e}")


def psnr() -> None:
    from skimage import data, restoration

    names = "astronaut camera cell chelsea clock coffee coins immunohistochemistry moon page rocket"
    print("PSNR in dB: marfield, then BayesShrink with db1 and with sym4, at noise 10, 25 and 50")
    for name in [*names.split(), "text", "brick", "grass", "gravel"]:
        clean, row = getattr(data, name)() / 255, []
        axis = -1 if clean.ndim == 3 else None
        for sigma in 10, 25, 50:
            noisy = RNG.normal(clean, sigma / 255)
            peer = partial(restoration.denoise_wavelet, channel_axis=axis, convert2ycbcr=bool(axis))
            found = [mf.denoise(noisy, channel_axis=axis).mean]
            found += [peer(noisy, wavelet=wavelet) for wavelet in ("db1", "sym4")]
            row.append(" ".join(decibels(each, clean) for each in found))
        print(f"{name:<22}", "  |  ".join(row), flush=True)


def denoise() -> None:
    """BayesShrink thresholds one transform. With `cycle_spin` it averages nine, as we do eight."""
    from skimage import data, restoration

    shrink = partial(restoration.denoise_wavelet, wavelet="sym4")
    peers = {
        "BayesShrink": shrink,
        "  spun": partial(restoration.cycle_spin, func=shrink, max_shifts=2, workers=1),
    }
    for side in 128, 512, 2048:
        clean = ndimage.zoom(data.camera(), side / 512, order=1) / 255
        noisy = RNG.normal(clean, 0.1)
        mine = measure(partial(mf.denoise, noisy), 2)
        for name, peer in peers.items():
            theirs = measure(partial(peer, noisy), 2)
            scores = (decibels(each, clean) for each in (mine.value.mean, theirs.value))
            report(f"{side} x {side}", mine, name, theirs, "PSNR {} against {}".format(*scores))


def decibels(found: np.ndarray, clean: np.ndarray) -> str:
    return f"{-10 * np.log10(np.mean((found - clean) ** 2)):.2f}"


def texture() -> None:
    from skimage import data

    images = {name: getattr(data, name)() for name in ("brick", "grass", "gravel")}
    textures = mf.Textures.learn({name: image[:256] for name, image in images.items()})
    held_out = np.array([image[256:] for image in images.values()])
    patches = held_out.reshape(3, 8, 32, 16, 32).swapaxes(2, 3).reshape(3, -1, 32, 32)
    gaps, truth = np.where(RNG.random((32, 32)) < 0.5, np.nan, 0.0), np.c_[list(images)]
    print("Noise, and accuracy on 384 held-out patches of 32 x 32: whole, and half of the pixels")
    for noise in 0, 10, 20, 40, 80, 160:
        noisy = RNG.normal(patches, noise)
        labels = textures.classify([noisy, noisy + gaps], noise**2)
        print(f"{noise:4}", np.mean(labels == truth, axis=(1, 2)).round(3))
    report("384 patches, one mask", measure(lambda: textures.classify(patches + gaps, 1.0), 2))
    own = np.where(RNG.random(patches.shape) < 0.5, np.nan, patches)
    report("384 patches, a mask each", measure(lambda: textures.classify(own, 1.0), 1))


def flow() -> None:
    from skimage import color, data, registration

    left, right, disparity = data.stereo_motorcycle()
    first, second, known = color.rgb2gray(left), color.rgb2gray(right), np.isfinite(disparity)
    truth = np.column_stack([np.zeros(known.sum()), -disparity[known]])
    mf.optical_flow(first[:40, :40], second[:40, :40])

    def errors(found: np.ndarray) -> str:
        miss = np.linalg.norm(found[known] - truth, axis=1)
        return f"mean {miss.mean():.2f}, median {np.median(miss):.2f}"

    mine = measure(lambda: mf.optical_flow(first, second), 2)
    inside = np.abs(mine.value.mean[known] - truth) < 1.96 * mine.value.std[known]
    print(f"Error in pixels: {errors(mine.value.mean)}; within the 95 % interval: {inside.mean(0)}")
    for peer in registration.optical_flow_ilk, registration.optical_flow_tvl1:
        theirs = measure(partial(peer, first, second), 2)
        note = errors(np.moveaxis(theirs.value, 0, 2))
        report("Motorcycle, 500 x 741", mine, peer.__name__[13:], theirs, note)


def groundwater() -> None:
    def trial(aquifer: mf.Aquifer, prior: mf.TreeModel, truth: np.ndarray) -> list[bool]:
        wells = np.full(truth.shape, np.nan)
        wells.flat[RNG.permutation(aquifer.free)[:12]] = 0.0
        start, true_flow = (len(truth) // 2, 1), aquifer.flow(truth)
        found = mf.estimate_conductivity(
            aquifer,
            prior,
            log_conductivity=RNG.normal(truth, 0.1) + wells,
            log_conductivity_noise=0.1**2,
            head=RNG.normal(true_flow.head, 0.005) + wells,
            head_noise=0.005**2,
            workers=1 if truth.size < 1000 else None,
        ).travel_time(start)
        time = true_flow.streamline(start).time
        return [low < time < high for low, high in map(found.interval, (0.5, 0.8, 0.95))]

    for side, variance, fields in (20, 0.25, 400), (20, 1.0, 400), (128, 0.25, 1), (256, 0.25, 1):
        fixed = np.full((side, side), np.nan)
        fixed[:, 0], fixed[:, -1] = 1.0, 0.0
        prior = mf.realize(mf.Matern(variance=variance, length=side / 3), fixed.shape)
        one = partial(trial, mf.Aquifer(fixed), prior)
        truths = prior.sample(fields, RNG).reshape(-1, side, side)
        run = measure(lambda one=one, truths=truths: [one(truth) for truth in truths], 1)
        note = f"50, 80 and 95 % intervals cover {np.mean(run.value, axis=0)}" * (fields > 1)
        report(f"{fields} of {side} x {side}, variance {variance}", run, note=note)


def hurst() -> None:
    print(
        "200 paths of 1,024: mean, spread and 95 % coverage. Clean; then 30 % gaps, noise unknown"
    )
    for exponent in 0.1, 0.25, 0.5, 0.75, 0.9:
        root = np.linalg.cholesky(mf.FractionalBrownian(hurst=exponent)(np.arange(1, 1025)))
        clean, row = RNG.standard_normal((200, 1024)) @ root.T, []
        spoiled = np.where(RNG.random(clean.shape) < 0.3, np.nan, RNG.normal(clean, 0.5))
        for paths, noise in (clean, 0.0), (spoiled, None):
            fits = [mf.hurst(path, noise_variance=noise) for path in paths]
            found, std = np.array([[fit.hurst, fit.std] for fit in fits]).T
            covered = np.mean(np.abs(found - exponent) < 1.96 * std)
            row.append(f"{found.mean():.3f} {found.std():.3f} {covered:.2f}")
        print(f"{exponent:<5}", "  |  ".join(row), flush=True)
    walk = RNG.standard_normal(10**6).cumsum()
    report("1,000,000 samples", measure(lambda: mf.hurst(walk), 2))


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    run_parts([scaling, fractal, discrete, flow, denoise], [psnr, texture, groundwater, hurst])
