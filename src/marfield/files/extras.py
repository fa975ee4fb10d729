"""Packages that only some formats and options need."""

import importlib.util


def require_extra(module: str, extra: str, user: object) -> None:
    """Refuse to go on without `module`, naming the extra that brings it."""
    if importlib.util.find_spec(module) is None:
        raise ValueError(
            f"{user} needs an extra package. In marfield's clone, run: pip install '.[{extra}]'"
        )
