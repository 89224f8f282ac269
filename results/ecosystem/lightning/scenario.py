"""A Trainer fits a line, and its checkpoint loads."""

import tempfile

import lightning
import torch


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def training_step(self, batch):
        return (self.layer(batch) - 2 * batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.25)


with tempfile.TemporaryDirectory() as folder:
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, default_root_dir=folder, logger=False)
    trainer.fit(Line(), torch.utils.data.DataLoader(torch.ones(32, 1), batch_size=2))
    loaded = Line.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
assert abs(loaded.layer.weight.item() - 2) < 0.01
