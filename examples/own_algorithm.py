"""A new algorithm in one file: imitate your own actions, the more the better they turned out.

That is advantage-weighted regression (Peng et al., 2019), without its replay. On the command line:
safehelm train cartpole --algo py:own_algorithm:Awr
"""

import jax.numpy as jnp

import safehelm
from safehelm.authoring import A2cSettings, GradientLearner, Stochastic, averaged, critic_samples


class Awr(GradientLearner):
    based_on = "a2c"  # whose presets it starts from

    class Settings(A2cSettings):
        temperature: float = 1.0

    def build(self, key):
        return Stochastic(key, self.task, self.settings, "separate"), ()

    def update(self, state, memory, batch):
        samples = critic_samples(batch, self.settings)
        samples = samples._replace(inputs=state.policy.network.body.encode(samples.inputs))
        weights = jnp.exp(jnp.minimum(samples.advantage / self.settings.temperature, 3))

        def loss(network):
            log_probability, _, value = samples.rated(network)
            errors = (value - samples.target) ** 2
            losses = samples.means(
                {"policy_loss": -weights * log_probability, "value_loss": errors}
            )
            return sum(losses.values()), losses

        gradient, losses = state.policy.gradient(loss)
        policy = self.descend(state, state.policy, gradient)
        return self.after(state._replace(policy=policy), batch), memory, averaged(losses)


if __name__ == "__main__":
    run = safehelm.train("cartpole", Awr, steps=1_000_000, settings={"evaluate_every": 0})
    for result in safehelm.evaluate([run, "cartpole:random"]):
        print(result.target, {"return": result.metrics["return"].mean})
