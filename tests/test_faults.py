"""The edits in faults.toml must keep up with the source, though CI does not try them."""

import tomllib
from pathlib import Path

TESTS = Path(__file__).parent


def test_every_fault_still_fits_the_source_and_names_a_test():
    for fault in tomllib.loads((TESTS / "faults.toml").read_text(encoding="utf-8")).values():
        source = (TESTS.parent / "src/safehelm" / fault["in"]).read_text(encoding="utf-8")
        assert source.count(fault["right"]) == 1, fault["fault"]
        file, name = fault["test"].split("[")[0].split("::")
        assert f"def {name}(" in (TESTS / file).read_text(encoding="utf-8"), fault["fault"]
