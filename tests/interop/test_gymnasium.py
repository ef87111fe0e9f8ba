import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from references import BRIEF_SATELLITE

import safehelm


def test_a_vector_environment_flies_the_single_ones_episodes_and_restarts_them():
    single = gymnasium.make("safehelm/CartPole-v0", seconds=0.1)
    starts = [single.reset(seed=None if episode else 5)[0] for episode in range(6)]
    envs = gymnasium.make_vec("safehelm/CartPole-v0", 3, seconds=0.1)
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    np.testing.assert_allclose(envs.reset(seed=5)[0], starts[:3], atol=1e-6)
    for _ in range(5):
        _, _, terminated, truncated, info = envs.step(np.zeros((3, 1)))
    assert truncated.all()
    assert not terminated.any()
    assert info["episode"]["l"].tolist() == [5] * 3
    seen, rewards, _, truncated, _ = envs.step(np.zeros((3, 1)))
    np.testing.assert_allclose(seen, starts[3:], atol=1e-6)
    assert not (rewards.any() or truncated.any())


def test_stepping_past_the_end_is_refused():
    env = gymnasium.make("safehelm/Sensor-v0", steps=1)
    env.reset()
    assert env.step(0)[2]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


@pytest.fixture(scope="module")
def shielded():
    return gymnasium.make("safehelm/Satellite-v0", shield="rule", **BRIEF_SATELLITE)


def test_a_shield_wrapper_masks_and_replaces(shielded):
    forced = 0
    for seed in range(6):
        seen, _ = shielded.reset(seed=seed)
        mask = shielded.get_wrapper_attr("action_masks")()
        fast = abs(seen[14:17]).max() > 0.7
        info = shielded.step(7)[4]
        assert np.flatnonzero(mask).tolist() == ([2] if fast else list(range(35)))
        assert (info["intervened"], info["desat_actions"]) == (fast, fast)
        forced += fast
    assert 0 < forced < 6


def test_maskable_ppo_trains_on_the_shielded_satellite(shielded):
    masking, infos = pytest.importorskip("sb3_contrib"), []
    model = masking.MaskablePPO("MlpPolicy", shielded, n_steps=128, seed=0)
    model.learn(256, lambda names, _: infos.extend(names["infos"]) or True)
    assert any(info["desat_actions"] for info in infos)
    assert not any(info["intervened"] for info in infos)


def test_stable_baselines3_learns_unchanged():
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env

    envs = make_vec_env("safehelm/CartPole-v0", 2, env_kwargs={"normalised_action": True})
    model = sb3.PPO("MlpPolicy", envs, n_steps=256, learning_rate=2e-3, seed=0)

    def steps_upright():
        return np.mean([episode["l"] for episode in list(model.ep_info_buffer)[-20:]])

    model.learn(1000)
    before = steps_upright()
    model.learn(9000, reset_num_timesteps=False)
    assert steps_upright() > 1.3 * before


def test_a_shield_that_the_task_lacks_is_refused():
    with pytest.raises(safehelm.InputError, match="unknown sensor shield 'rule'"):
        gymnasium.make("safehelm/Sensor-v0", shield="rule")


@pytest.mark.parametrize("order", ["safehelm, gymnasium", "gymnasium, safehelm"])
def test_the_ids_are_registered_whichever_is_imported_first(order):
    code = f"import {order}; gymnasium.spec('safehelm/Lander-v0')"
    assert subprocess.run([sys.executable, "-W", "error", "-c", code]).returncode == 0
