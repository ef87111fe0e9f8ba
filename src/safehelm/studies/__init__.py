"""Studies: many trainings and tests from one file, here or on a Ray cluster."""

from pathlib import Path


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("files/*.toml"))}
