"""Stable-Baselines3 and the Gymnasium wrappers."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import torchpvf as pvf
from tests.helpers import observed_as
from torchpvf.sb3 import BasisExtractor

extracting = BasisExtractor.policy_kwargs
ALGORITHMS = {
    DQN: {"learning_starts": 20, "target_update_interval": 20, "buffer_size": 500},
    PPO: {"n_steps": 64, "n_epochs": 1},
}
PICTURE = gym.spaces.Box(0, 255, (5, 6, 3), np.uint8)
NAMED = gym.spaces.Dict(at=gym.spaces.Box(0, 9, (1,)), far=gym.spaces.Discrete(2))


def from_zero(make):
    return lambda: gym.wrappers.TransformAction(make(), lambda action: action - 1, gym.spaces.Discrete(3))


CASES = {
    "box": (lambda: gym.make("CartPole-v1"), lambda: pvf.SpectralBasis(8)),
    "discrete": (lambda: gym.make("torchpvf/Chain-v0", num_states=12), lambda: pvf.TabularSpectralBasis(4)),
    "multi": (lambda: gym.make("torchpvf/TwoRooms-v0", observation="position"), lambda: pvf.TabularSpectralBasis(8)),
    "dict": (
        from_zero(observed_as(NAMED, lambda x: {"at": np.float32([x]), "far": int(x > 2)})),
        lambda: pvf.SpectralBasis(4),
    ),
    "picture": (
        from_zero(observed_as(PICTURE, lambda x: (np.arange(90).reshape(5, 6, 3) * x % 255).astype(np.uint8))),
        lambda: pvf.NeuralLaplacianBasis(4, encoder=torch.nn.Linear(3, 2), hidden_size=8, num_steps=2),
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("case", CASES)
def test_basis_survives_training_saving_and_loading(algorithm, case, tmp_path):
    make_env, make_basis = CASES[case]
    basis = make_basis().fit(pvf.collect(make_env, 300))
    obs, _ = make_env().reset(seed=0)
    expected = pvf.FeatureObservation(make_env(), basis).observation(obs)
    kwargs = extracting(basis, features_only=True)
    policy = "MultiInputPolicy" if case == "dict" else "MlpPolicy"
    algorithm(policy, make_env(), policy_kwargs=kwargs, seed=0, device="cpu", **ALGORITHMS[algorithm]).learn(128).save(
        tmp_path / "m"
    )
    model = algorithm.load(tmp_path / "m", device="cpu")
    for network in [model.q_net, model.q_net_target] if algorithm is DQN else [model.policy]:
        features = network.extract_features(model.policy.obs_to_tensor(obs)[0], network.features_extractor)
        np.testing.assert_allclose(features[0], expected, atol=1e-5)


def test_the_extractor_puts_the_scaled_state_beside_the_features(cartpole):
    basis = pvf.SpectralBasis(8).fit(cartpole)
    output = BasisExtractor(gym.make("CartPole-v1").observation_space, basis)(basis.landmarks.float())
    np.testing.assert_allclose(output[:, :8] / output[:, :8].square().mean(0).sqrt(), basis.eigenvectors, atol=1e-3)
    np.testing.assert_allclose([output[:, 8:].mean(0), output[:, 8:].std(0)], [[0] * 4, [1] * 4], atol=0.1)


@pytest.mark.parametrize("normalize_images", [True, False])
@pytest.mark.parametrize("shape", [(2, 3, 4), (3, 4, 2)])
def test_images_in_a_dict_of_another_order(shape, normalize_images):
    def make(*keys):
        parts = {"eye": gym.spaces.Box(0, 255, shape, np.uint8), "at": gym.spaces.Box(0, 9, (1,))}
        return from_zero(
            observed_as(
                gym.spaces.Dict([(key, parts[key]) for key in keys]),
                lambda x: {"eye": np.uint8(np.arange(24).reshape(shape) * x), "at": np.float32([x])},
            )
        )()

    data = pvf.collect(lambda: make("eye", "at"), 100)
    basis = pvf.SpectralBasis(4).fit(data)
    kwargs = {**extracting(basis), "normalize_images": normalize_images}
    policy = PPO("MultiInputPolicy", make("at", "eye"), policy_kwargs=kwargs, device="cpu").policy
    obs = {"eye": np.uint8(data.obs[5, :24].numpy().reshape(shape)), "at": data.obs[5, 24:].numpy()}
    np.testing.assert_allclose(policy.extract_features(policy.obs_to_tensor(obs)[0])[0], basis(data.obs[5]), atol=1e-5)
    with pytest.raises(ValueError, match="channels first or last"):
        BasisExtractor(policy.observation_space, pvf.SpectralBasis(4).fit(data.obs))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_normalised_observations_are_refused(algorithm, cartpole):
    def build(norm_obs, **arguments):
        env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]), norm_obs=norm_obs)
        kwargs = extracting(pvf.SpectralBasis(4).fit(cartpole), **arguments)
        return algorithm("MlpPolicy", env, policy_kwargs=kwargs, device="cpu", **ALGORITHMS[algorithm])

    with pytest.raises(ValueError, match="norm_obs=False"):
        build(True)
    for model in (build(False), build(True, fitted_on_normalized=True)):
        assert model.predict(np.zeros(4))[0] in (0, 1)


def test_feature_observation(cartpole):
    basis = pvf.SpectralBasis(8).fit(cartpole)
    env = pvf.FeatureObservation(gym.make("CartPole-v1"), basis)
    features, _ = env.reset(seed=0)
    assert env.observation_space.contains(features)
    np.testing.assert_allclose(features, basis(gym.make("CartPole-v1").reset(seed=0)[0]), atol=1e-6)
    with pytest.raises(ValueError, match="fitted on observations"):
        pvf.FeatureObservation(gym.make("Acrobot-v1"), basis)


def test_shaping_guides_to_the_goal_and_only_shifts_returns():
    maze = gym.make("torchpvf/Maze-v0", step_reward=0, goal_reward=1)
    mdp = maze.unwrapped.mdp
    basis = pvf.TabularSpectralBasis().fit_graph(mdp.adjacency())
    env = pvf.PotentialShaping(maze, basis, int(mdp.terminal.argmax()), gamma=0.9)
    state, _ = env.reset(seed=0)
    start, shift, terminated, step = env.potential(state), 0, False, 0
    while not terminated:  # climb the potential
        state, reward, terminated, truncated, info = env.step(
            np.argmax([env.potential(s) for s in mdp.successors[state, :, 0]])
        )
        shift, step = shift + 0.9**step * (reward - info["unshaped_reward"]), step + 1
        assert not truncated
    assert shift == pytest.approx(-start)
    with pytest.raises(ValueError, match="goal is outside"):
        pvf.PotentialShaping(maze, basis, 999)
