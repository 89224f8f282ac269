"""PPO trains on CartPole for a few steps, and its policy then acts."""

import torch
from stable_baselines3 import PPO

model = PPO("MlpPolicy", "CartPole-v1", n_steps=32, batch_size=32, n_epochs=1, seed=0, device="cpu")
before = model.policy.action_net.weight.detach().clone()
model.learn(total_timesteps=32)
assert not torch.equal(model.policy.action_net.weight, before)
actions, _ = model.predict(model.get_env().reset())
assert actions[0] in (0, 1)
