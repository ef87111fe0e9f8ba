"""Networks, policies and a file per learning algorithm."""

from safehelm.core.registry import ALGORITHMS, AlgorithmEntry


def _register(
    name: str, summary: str, *actions: str, module: str = "", based_on: str | None = None
) -> None:
    settings = f"{__name__}.settings:{name.capitalize()}Settings"
    factory = f"{__name__}.{module or name}:{name.capitalize()}"
    ALGORITHMS[name] = AlgorithmEntry(summary, settings, factory, actions, based_on)


_register("ppo", "Proximal policy optimisation", "discrete", "continuous")
_register("dqn", "Deep Q-learning", "discrete")
_register("reinforce", "Policy gradient from whole episodes", "discrete", "continuous")
_register("a2c", "Advantage actor-critic", "discrete", "continuous")
_register("ddpg", "Deep deterministic policy gradient, and TD3", "continuous")
_register("sac", "Soft actor-critic", "continuous")
for _name, _whom in (("rarl", "an adversary, in turns"), ("rap", "a population of adversaries")):
    _register(
        _name,
        f"PPO against {_whom}",
        "discrete",
        "continuous",
        module="adversarial",
        based_on="ppo",
    )
