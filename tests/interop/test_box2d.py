import pytest

import safehelm

pytest.importorskip("Box2D")


@pytest.mark.slow
def test_a_policy_learned_here_lands_in_box2d():  # pitfall 22
    settings = {"learner.decay_steps": 2_000_000, "evaluate_every": 0}
    run = safehelm.train("lander", steps=2_000_000, settings=settings, progress=False)
    ours, theirs = (
        safehelm.evaluate(run, 200, on=on, progress=False).metrics for on in (None, "reference")
    )
    assert theirs.keys() == ours.keys()
    assert ours["return"].mean > 200
    assert theirs["return"].mean == pytest.approx(ours["return"].mean, abs=15)


def test_a_setting_that_box2d_lacks_is_refused():
    with pytest.raises(safehelm.InputError, match=r"cannot change task\.dispersion"):
        safehelm.evaluate("lander:heuristic", on="reference", settings={"task.dispersion": 0})
