"""An exact Gaussian process has a gradient for its kernel, and predicts a sine between its samples."""

import gpytorch
import torch


class Process(gpytorch.models.ExactGP):
    def __init__(self, inputs, targets):
        super().__init__(inputs, targets, gpytorch.likelihoods.GaussianLikelihood())
        self.kernel = gpytorch.kernels.RBFKernel()

    def forward(self, inputs):
        return gpytorch.distributions.MultivariateNormal(torch.zeros(len(inputs)), self.kernel(inputs))


inputs = torch.linspace(0, 3, 20)
model = Process(inputs, inputs.sin())
model.likelihood.noise = 0.01
gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)(model(inputs), inputs.sin()).backward()
assert model.kernel.raw_lengthscale.grad.abs().sum() > 0

between = torch.tensor([1.0, 2.0])
assert torch.allclose(model.eval()(between).mean, between.sin(), atol=0.05)
