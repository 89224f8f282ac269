"""A pipeline denoises an image in two steps, with a tiny U-Net that has attention."""

import numpy as np
import torch
from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel

torch.manual_seed(0)
unet = UNet2DModel(
    sample_size=8,
    block_out_channels=(8, 16),
    layers_per_block=1,
    norm_num_groups=4,
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
)
pipeline = DDIMPipeline(unet=unet, scheduler=DDIMScheduler())
images = pipeline(num_inference_steps=2, output_type="np").images
assert images.shape == (1, 8, 8, 3)
assert np.isfinite(images).all()
