"""A convolutional network and a vision transformer classify images, and compute gradients."""

import timm
import torch

torch.manual_seed(0)
images = torch.rand(2, 3, 32, 32)
for model in (
    timm.create_model("resnet10t", num_classes=5),
    timm.create_model("vit_tiny_patch16_224", num_classes=5, img_size=32, depth=1),
):
    logits = model(images)
    assert logits.shape == (2, 5)
    torch.nn.functional.cross_entropy(logits, torch.tensor([0, 1])).backward()
    assert model.get_classifier().weight.grad.abs().sum() > 0
