"""Images are rotated, augmented and filtered, with a gradient back to the pixels."""

import kornia
import torch

torch.manual_seed(0)
images = torch.rand(2, 3, 16, 16, requires_grad=True)
rotated = kornia.geometry.transform.rotate(images, torch.tensor([180.0, 180.0]))
assert torch.allclose(rotated, images.flip(2, 3), atol=1e-3)

augment = kornia.augmentation.AugmentationSequential(
    kornia.augmentation.RandomHorizontalFlip(p=1.0), kornia.augmentation.RandomAffine(degrees=10.0, p=1.0)
)
blurred = kornia.filters.gaussian_blur2d(augment(images), (3, 3), (1.0, 1.0))
kornia.filters.sobel(kornia.color.rgb_to_grayscale(blurred)).sum().backward()
assert images.grad.abs().sum() > 0
