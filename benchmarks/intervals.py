"""Coverage and width of every confidence interval, on simulated data with a known true mean.

    python benchmarks/intervals.py [--trials 4000]

It screens every scenario with a twentieth of the trials, measures the three worst of each family
again on new data, and prints the lowest of those.
"""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from safehelm.core.task import Metric, MetricKind
from safehelm.evaluation import statistics
from safehelm.evaluation.statistics import Estimate

RATES = (0.001, 0.005, 0.02, 0.1, 0.5)
EPISODE_COUNTS = (16, 100, 500)
SEED_COUNTS = (2, 3, 5, 20)  # one seed has the interval of one policy
FAILING_SEED_RATES = (0.0, 0.05, 0.15)
EPISODE_STEPS, POOL_SIZE = 200, 4000
Random = np.random.Generator


class Distribution(NamedTuple):
    """An episode's value is drawn from `rare` with some probability, and otherwise from `usual`."""

    kind: MetricKind
    usual_mean: float
    usual: Callable[[Random, int], np.ndarray]
    rare_mean: float
    rare: Callable[[Random, int], np.ndarray]
    maximum: float | None = None

    def get_mean(self, rate: float) -> float:
        return self.usual_mean + rate * (self.rare_mean - self.usual_mean)

    def sample(self, random: Random, is_rare: np.ndarray) -> np.ndarray:
        return np.where(is_rare, self.rare(random, is_rare.size), self.usual(random, is_rare.size))

    def estimate_mean(self, random: Random, is_rare: np.ndarray) -> Estimate:
        metric = Metric(self.sample(random, is_rare), self.kind, self.maximum)
        result = statistics.estimate(metric)
        assert result is not None
        return result


def make_normal(mean: float, deviation: float) -> tuple[float, Callable[[Random, int], np.ndarray]]:
    return mean, lambda random, count: random.normal(mean, deviation, count)


def make_uniform(low: float, high: float) -> tuple[float, Callable[[Random, int], np.ndarray]]:
    return (low + high) / 2, lambda random, count: random.uniform(low, high, count)


ZERO, ONE = make_normal(0, 0), make_normal(1, 0)
POISSON = (2.0, lambda random, count: random.poisson(2.0, count))
LOGNORMAL_COST = (-np.exp(0.5), lambda random, count: -random.lognormal(0, 1, count))
DISTRIBUTIONS = {
    "failure rate": Distribution("event", *ZERO, *ONE),
    "share, usually 0": Distribution("share", *ZERO, *make_uniform(0, 1)),
    "share, usually small": Distribution("share", *make_uniform(0, 0.02), *make_uniform(0.8, 1)),
    "count of steps": Distribution("amount", *ZERO, *make_uniform(1, 200), EPISODE_STEPS),
    "count, usually 0": Distribution("amount", *ZERO, *ONE),
    "count, Poisson": Distribution("amount", *POISSON, *make_normal(6, 0)),
    "return, normal": Distribution("score", *make_normal(0, 1), *make_normal(0, 1)),
    "return, lost on failure": Distribution("score", *make_normal(200, 5), *make_uniform(0, 40)),
    "return, crash penalty": Distribution("score", *make_normal(280, 20), *make_normal(-150, 50)),
    "return, lognormal cost": Distribution("score", *LOGNORMAL_COST, *make_normal(-4, 1)),
}
OVER_SEEDS = ("failure rate", "share, usually 0", "count of steps", "return, lost on failure")
PAIRED = ("failure rate", "return, normal", "return, lost on failure", "return, crash penalty")
# A failure that no episode showed, and that costs 20 times the mean: outside the assumptions.
UNBOUNDED_LOSS = Distribution("score", *make_normal(10, 1), *make_normal(-190, 0))


class Scenario(NamedTuple):
    family: str
    parameters: str
    run_trial: Callable[[Random], tuple[Estimate, float]]  # an interval, and the true value


def simulate_episodes(
    distribution: Distribution, rate: float, episode_count: int, random: Random
) -> tuple[Estimate, float]:
    is_rare = random.random(episode_count) < rate
    return distribution.estimate_mean(random, is_rare), distribution.get_mean(rate)


@functools.cache
def build_policy_pool(distribution: Distribution, rate: float) -> list[Estimate]:
    """Evaluations of 500 episodes to draw from, since simulating each anew would be slow."""
    random = np.random.default_rng(1)
    return [simulate_episodes(distribution, rate, 500, random)[0] for _ in range(POOL_SIZE)]


def simulate_seeds(
    distribution: Distribution,
    rate: float,
    seed_count: int,
    failing_rate: float,
    shared: bool,
    trained_only: bool,
    random: Random,
) -> tuple[Estimate, float]:
    """A seed always fails with probability `failing_rate`. If `shared`, all have the same error."""
    rates = np.where(random.random(seed_count) < failing_rate, 1.0, rate)
    indices = np.broadcast_to(
        random.integers(POOL_SIZE, size=1 if shared else seed_count), seed_count
    )
    policies = [build_policy_pool(distribution, x)[i] for x, i in zip(rates, indices, strict=True)]
    if trained_only:
        return statistics.average_policies(policies), distribution.get_mean(rates.mean())
    overall = statistics.estimate_over_seeds(policies, distribution.kind, distribution.maximum)
    return overall, distribution.get_mean(failing_rate + (1 - failing_rate) * rate)


def simulate_difference(
    distribution: Distribution, rate: float, episode_count: int, paired: bool, random: Random
) -> tuple[Estimate, float]:
    """The first policy fails at `rate`, and the second in a fifth of the same episodes."""
    difficulty, rates = random.random(episode_count), (rate, rate / 5)
    true_difference = distribution.get_mean(rates[0]) - distribution.get_mean(rates[1])
    if not paired:
        estimates = (distribution.estimate_mean(random, difficulty < x) for x in rates)
        return statistics.subtract_estimates(*estimates), true_difference
    first, second = (distribution.sample(random, difficulty < x) for x in rates)
    return statistics.estimate_paired_difference(first, second, distribution.kind), true_difference


def list_scenarios() -> Iterator[Scenario]:
    for name, rate, count in itertools.product(DISTRIBUTIONS, RATES, EPISODE_COUNTS):
        trial = functools.partial(simulate_episodes, DISTRIBUTIONS[name], rate, count)
        yield Scenario(f"one policy: {name}", f"rate {rate}, {count} episodes", trial)
    for trained_only, name, rate, count, failing_rate, shared in itertools.product(
        (False, True),
        OVER_SEEDS,
        (0.001, 0.02, 0.5),
        SEED_COUNTS,
        FAILING_SEED_RATES,
        (False, True),
    ):
        if count in (3, 20) or not trained_only:
            case = (DISTRIBUTIONS[name], rate, count, failing_rate, shared, trained_only)
            yield Scenario(
                f"{'trained policies' if trained_only else 'over seeds'}: {name}",
                f"rate {rate}, {count} seeds, {failing_rate:.0%} failing" + ", shared" * shared,
                functools.partial(simulate_seeds, *case),
            )
    for paired, name, rate, count in itertools.product(
        (True, False), PAIRED, RATES, EPISODE_COUNTS
    ):
        trial = functools.partial(simulate_difference, DISTRIBUTIONS[name], rate, count, paired)
        family = f"{'paired' if paired else 'unpaired'} difference: {name}"
        yield Scenario(family, f"rate {rate}, {count} episodes", trial)


def measure_coverage(scenario: Scenario, trial_count: int, seed: int = 0) -> tuple[float, float]:
    """The share of the intervals that contain the true value, and their median width."""
    random = np.random.default_rng(seed)
    trials = (scenario.run_trial(random) for _ in range(trial_count))
    low, high, truth = np.array([(x.low, x.high, true_value) for x, true_value in trials]).T
    return float(np.mean((low <= truth) & (truth <= high))), float(np.median(high - low))


def measure_width_ratio(distribution: Distribution, rate: float, episode_count: int) -> float:
    """The median width, as a multiple of that of the normal interval with the true variance."""
    trial = functools.partial(simulate_episodes, distribution, rate, episode_count)
    random = np.random.default_rng(0)
    deviation = distribution.sample(random, random.random(10**6) < rate).std()
    normal_width = 2 * 1.96 * deviation / np.sqrt(episode_count)
    return measure_coverage(Scenario("", "", trial), 200)[1] / normal_width


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000)
    options = parser.parse_args()
    print("| interval | lowest coverage | at | median width there |\n|---|---|---|---|")
    for family, scenarios in itertools.groupby(list_scenarios(), lambda x: x.family):
        screened = sorted(scenarios, key=lambda x: measure_coverage(x, options.trials // 20, 2)[0])
        rows = [(*measure_coverage(x, options.trials), x.parameters) for x in screened[:3]]
        coverage, width, parameters = min(rows)
        print(f"| {family} | {coverage:.1%} | {parameters} | {width:.3g} |", flush=True)
    print("\nWidth over that of the normal interval, at a rate of 2 % and 100, 500, 5000 episodes:")
    for name, distribution in DISTRIBUTIONS.items():
        ratios = (measure_width_ratio(distribution, 0.02, count) for count in (100, 500, 5000))
        print(f"  {name}: {', '.join(f'{ratio:.2f}' for ratio in ratios)}")
    trial = functools.partial(simulate_episodes, UNBOUNDED_LOSS, 0.001, 500)
    coverage = measure_coverage(Scenario("", "", trial), options.trials)[0]
    print(f"\nOutside the assumptions (0.1 % of 500 episodes lose 20 means): {coverage:.1%}")


if __name__ == "__main__":
    main()
