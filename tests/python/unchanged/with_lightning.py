import sys

import lightning
import torch


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        return (self.layer(batch) - 3 * batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.3)


if __name__ == "__main__":
    model = Line()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp_spawn",
        max_epochs=20,
        default_root_dir=sys.argv[1],
        barebones=True,
    )
    trainer.fit(model, torch.utils.data.DataLoader(torch.linspace(-1, 1, 32)[:, None], 4))
    assert abs(model.layer.weight.item() - 3) < 0.01
