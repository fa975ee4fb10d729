"""Structure learning: time against pgmpy, scikit-learn and GGLasso, and held-out likelihoods.

    python benchmarks/learning.py [trees] [latent] [lasso] [low-rank] [held-out]

By default all but held-out, which measures no time.
MARFIELD_DATA names the folder with the stocks and the newsgroups. Every side may use every core.
"""

import contextlib
import io
import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import DATA, measure, report, run_parts
from scipy.stats import multivariate_normal

import marfield as mf
from marfield.gallery.latent_tree import random_tree, splits

TABLES = DATA / "learning"


def stocks() -> pd.DataFrame:
    return pd.read_csv(TABLES / "sp100_returns.csv").drop(columns="SP100")


def newsgroups() -> pd.DataFrame:
    return pd.read_csv(TABLES / "newsgroups_w100.csv.gz").drop(columns="newsgroup")


def generated(size: int, factors: int) -> np.ndarray:
    """The correlations of 5 samples a variable from a random graph of mean degree 4."""
    rng = np.random.default_rng(0)
    links = np.triu(rng.random((size, size)) < 4 / size, 1) * rng.choice([-1, 1], (size, size))
    links = links + links.T
    covariance = np.linalg.inv(np.eye(size) + 0.9 * links / -np.linalg.eigvalsh(links)[0])
    loadings = rng.standard_normal((size, factors)) / 2
    root = np.linalg.cholesky(covariance + loadings @ loadings.T)
    return np.corrcoef(root @ rng.standard_normal((size, 5 * size)))


def objective(C, S, L, alpha: float, beta: float) -> float:
    penalty = alpha * (np.abs(S).sum() - np.trace(S)) + beta * np.trace(L)
    return np.vdot(C, S - L) - np.linalg.slogdet(S - L)[1] + penalty


def trees() -> None:
    from pgmpy.estimators import TreeSearch
    from sklearn.metrics import mutual_info_score

    words = newsgroups()
    mf.learn.chow_liu(words.iloc[:, :8])
    ours = measure(lambda: mf.learn.chow_liu(words).edges)
    peer = measure(lambda: TreeSearch(words, n_jobs=-1).estimate(show_progress=False).edges(), 1)
    totals = [sum(mutual_info_score(words[a], words[b]) for a, b in r.value) for r in (ours, peer)]
    note = "information {:.9f} against {:.9f}".format(*totals)
    report("Chow-Liu, newsgroups", ours, "pgmpy", peer, note)


def latent() -> None:
    rng = np.random.default_rng(0)
    truth = random_tree(2417, rng)
    mf.learn.latent_tree(truth.sample(50, rng)[:, :20])
    jobs = {f"tree, n = {count:,}": truth.sample(count, rng) for count in (1000, 10_000)}
    jobs["binary tree, n = 2,000"] = truth.sample(2000, rng) > 0
    jobs["one factor, n = 2,000"] = rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 2000))
    for name, samples in jobs.items():
        plain = measure(partial(mf.learn.chow_liu, samples), 3)
        ours = measure(partial(mf.learn.latent_tree, samples, em=False), 2)
        note = f"{ours.seconds / plain.seconds:.1f} times Chow-Liu's {plain.seconds:.3f} s"
        if name.startswith("tree"):
            found = np.mean([*map(set(splits(ours.value)).__contains__, splits(truth))])
            with_em = measure(partial(mf.learn.latent_tree, samples), 1).seconds
            note += f"; {found:.1%} of the true edges; {with_em:.2f} s with EM"
        report(f"Latent, p = {samples.shape[1]:,}, {name}", ours, note=note)


def lasso() -> None:
    from sklearn.covariance import graphical_lasso

    jobs = [
        ("stocks", stocks().corr().to_numpy(), 0.15),
        ("newsgroups", newsgroups().corr().to_numpy(), 0.02),
        ("generated", generated(100, 0), 0.08),
        ("generated", generated(1000, 0), 0.04),
    ]
    mf.learn.graphical_lasso(jobs[0][1], alpha=0.5)
    for name, C, alpha in jobs:
        ours = measure(partial(mf.learn.graphical_lasso, C, alpha=alpha))
        # At its default enet_tol it does not converge on the largest job, and takes far longer.
        peer = measure(partial(graphical_lasso, C, alpha, enet_tol=1e-6 if len(C) > 500 else 1e-4))
        values = [objective(C, S, 0 * C, alpha, 0) for S in (ours.value.sparse, peer.value[1])]
        note = f"{len(ours.value.edges)} edges; objective {values[0]:.8f} against {values[1]:.8f}"
        report(f"Graphical lasso, {name}, p = {len(C):,}", ours, "scikit-learn", peer, note)


def low_rank() -> None:
    from gglasso.solver.single_admm_solver import ADMM_SGL

    def gglasso(C: np.ndarray, alpha: float, beta: float) -> tuple[np.ndarray, np.ndarray]:
        with contextlib.redirect_stdout(io.StringIO()):
            found, _ = ADMM_SGL(C, alpha, np.eye(len(C)), latent=True, mu1=beta)
        return found["Theta"], found["L"]

    jobs = [
        ("stocks", stocks().corr().to_numpy(), 0.15, 2.0),
        ("newsgroups", newsgroups().corr().to_numpy(), 0.03, 0.2),
        ("generated", generated(100, 3), 0.08, 0.8),
        ("generated", generated(1000, 5), 0.04, 1.5),
    ]
    gglasso(*jobs[0][1:])
    mf.learn.sparse_low_rank(jobs[0][1], alpha=0.5, beta=1)
    for name, C, alpha, beta in jobs:
        ours = measure(partial(mf.learn.sparse_low_rank, C, alpha=alpha, beta=beta))
        peer, fit = measure(partial(gglasso, C, alpha, beta)), ours.value
        values = [
            objective(C, *parts, alpha, beta) for parts in ((fit.sparse, fit.low_rank), peer.value)
        ]
        note = f"rank {fit.rank}, {len(fit.edges)} edges; "
        note += f"objective {values[0]:.8f} against {values[1]:.8f}"
        report(f"Sparse plus low-rank, {name}, p = {len(C):,}", ours, "GGLasso", peer, note)


def held_out() -> None:
    """Five folds. Each learner chooses its own settings within the training rows."""
    trees = {
        "Chow-Liu": mf.learn.chow_liu,
        "Latent tree, CLGrouping": mf.learn.latent_tree,
        "Latent tree, recursive grouping": partial(mf.learn.latent_tree, method="recursive"),
    }
    sectors = pd.read_csv(TABLES / "sp100_companies.csv", index_col=0)[["division", "industry"]]
    gaussian = trees | {
        "Graphical lasso": mf.learn.graphical_lasso,
        "Sparse plus low-rank": mf.learn.sparse_low_rank,
        "Industry tree": lambda rows: mf.learn.sim(rows, hierarchy=sectors, gamma=1).tree,
        "SIM, industries": partial(mf.learn.sim, hierarchy=sectors),
        "SIM, learned hierarchy": mf.learn.sim,
    }
    for title, table, learners in (
        ("Stocks", stocks(), gaussian),
        ("Newsgroups", newsgroups(), trees),
    ):
        fold = np.random.default_rng(0).permutation(len(table)) % 5
        parts = [(table[fold != k], table[fold == k]) for k in range(5)]
        scores = {
            name: np.concatenate([score(*part) for part in parts])
            for name, score in baselines(title)
        }
        notes = {}
        for name, learn in learners.items():
            models = [learn(training) for training, _ in parts]
            pairs = list(zip(models, parts, strict=True))
            scores[name] = np.concatenate([model.log_densities(held) for model, (_, held) in pairs])
            training = np.mean([model.log_densities(rows).mean() for model, (rows, _) in pairs])
            edges, hidden = np.mean([(len(m.edges), m.hidden_count) for m in models], axis=0)
            notes[name] = f"; training {training:.3f}, {edges:.0f} edges, {hidden:.0f} hidden"
        for name, each in scores.items():
            gain = each - scores["Chow-Liu"]
            print(
                f"{title}, {name:<32}{each.mean():9.3f} a row; over Chow-Liu {gain.mean():+.3f} "
                f"+- {gain.std() / np.sqrt(gain.size):.3f}{notes.get(name, '')}",
                flush=True,
            )


def baselines(title: str):
    def gaussian(mask, training, held):
        return multivariate_normal(training.mean(), training.cov(ddof=0) * mask).logpdf(held)

    def words(training, held):
        chance = training.mean().to_numpy()
        return np.log(np.where(held, chance, 1 - chance)).sum(axis=1)

    if title == "Newsgroups":
        return [("Independent", words)]
    return [
        ("Independent", partial(gaussian, np.eye(84))),
        ("Full covariance", partial(gaussian, 1)),
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    run_parts([trees, latent, lasso, low_rank], [held_out])
