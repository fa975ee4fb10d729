"""Picture files."""

from pathlib import Path

FORMATS = (".png", ".jpg", ".jpeg", ".pdf", ".svg")


def check_picture_format(path: Path) -> None:
    """Refuse a suffix that names no picture format."""
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"Cannot draw {path}: its suffix must be one of {', '.join(FORMATS)}.")
