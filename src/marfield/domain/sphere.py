"""Longitude and latitude as points in space, so that distance is the chord."""

import numpy as np
from scipy.special import cosdg, sindg

from marfield._core.arrays import Floats
from marfield._core.errors import RowError

EARTH_RADIUS = 6371.0088  # The mean radius, in km.
_REGIONAL = cosdg(40.0)


def on_sphere(lon_lat: Floats, table: str = "data") -> Floats:
    """Return Earth-centred (x, y, z) in km. Spellings of one place give the very same point.

    A third column, of time or depth, follows them unchanged.
    """
    if lon_lat.shape[1] not in (2, 3):
        raise ValueError(
            "Geographic coordinates are (longitude, latitude), and perhaps time or depth; "
            f"got {lon_lat.shape[1]} columns."
        )
    beyond = np.flatnonzero(np.abs(lon_lat[:, 1]) > 90 + 1e-9)
    if beyond.size:
        reason = f"latitude {lon_lat[beyond[0], 1]:g} is outside -90..90. Longitude comes first."
        raise RowError(reason, (int(beyond[0]),), table)
    lon, lat = np.round(lon_lat[:, 0] % 360, 11) % 360, lon_lat[:, 1].clip(-90, 90)
    ring = EARTH_RADIUS * cosdg(lat)
    height = EARTH_RADIUS * sindg(lat)
    return np.column_stack([ring * cosdg(lon), ring * sindg(lon), height, lon_lat[:, 2:]])


def local_frame(points: Floats) -> Floats:
    """Return the rotation whose rows are east, north and up in the middle of the points."""
    x, y, z = points[:, :3].mean(axis=0)
    lon, lat = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
    east = [-np.sin(lon), np.cos(lon), 0.0]
    up = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    frame = np.eye(points.shape[1])
    frame[:3, :3] = east, np.cross(up, east), up
    return frame


def is_regional(local_points: Floats) -> bool:
    """Whether points in a local frame lie close enough to its middle to share east and north."""
    return bool(local_points[:, 2].min() > _REGIONAL * EARTH_RADIUS)
