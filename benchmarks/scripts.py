"""What a user of a peer would run in place of a marfield command: read, compute and write.

python benchmarks/scripts.py NAME INPUT [TARGETS] OUTPUT

Each imports only what it needs, since its whole run is timed.
"""

import sys
from types import SimpleNamespace

MODEL = SimpleNamespace(variance=1.0, length=100.0, smoothness=0.5), 0.01


def gpboost_raster(source, output):
    import numpy as np
    import peers
    import xarray as xr

    raster = xr.load_dataarray(source)
    mean, std = raster.copy(), xr.zeros_like(raster)
    found = peers.gpboost(*peers.as_points(raster.to_numpy()), *MODEL)
    mean.data[np.isnan(raster.data)], std.data[np.isnan(raster.data)] = found
    xr.Dataset({"mean": mean, "std": std}).to_netcdf(output)


def gpboost_table(source, targets, output):
    import pandas as pd
    import peers

    data, at = pd.read_csv(source).to_numpy(), pd.read_csv(targets)
    at["mean"], at["std"] = peers.gpboost(data[:, :2], data[:, 2], at.to_numpy(), *MODEL)
    at.to_csv(output, index=False)


def pykrige_meuse(source, targets, output):
    import pandas as pd
    from pykrige import OrdinaryKriging

    data, grid = pd.read_csv(source), pd.read_csv(targets)
    model = OrdinaryKriging(data.x, data.y, data.zinc, variogram_model="exponential")
    grid["mean"], variance = model.execute("points", grid.x.astype(float), grid.y.astype(float))
    grid["std"] = variance**0.5
    grid.to_csv(output, index=False)


def splu(source, output):
    """It gives no variances."""
    import numpy as np
    import peers
    from scipy import sparse

    J = sparse.load_npz(source).tocsc()
    np.savetxt(output, peers.splu(J).solve(np.ones(J.shape[0])))


def pgmpy(source, output):
    import pandas as pd
    from pgmpy.estimators import TreeSearch

    tree = TreeSearch(pd.read_csv(source), n_jobs=-1).estimate(show_progress=False)
    pd.DataFrame(tree.edges()).to_csv(output, index=False)


def bayes_shrink(source, output):
    from skimage import io, restoration, util

    clean = restoration.denoise_wavelet(io.imread(source), wavelet="sym4")
    io.imsave(output, util.img_as_ubyte(clean))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
