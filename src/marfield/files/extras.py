"""Packages that only some formats and options need."""

from importlib.util import find_spec


def require_extra(module: str, extra: str, user: object) -> None:
    """Refuse to go on without `module`, naming the extra that brings it."""
    if find_spec(module) is None:
        raise ValueError(
            f"{user} needs an extra package. In marfield's clone, run: pip install '.[{extra}]'"
        )
