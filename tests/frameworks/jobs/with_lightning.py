"""DDP under Lightning, which starts the other ranks itself, one for each GPU."""

import lightning
import regression
from bugs import planted
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import torch


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = regression.model()
        self.losses = []

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)

    def training_step(self, batch):
        loss = regression.loss(self.layers(batch[0]), batch[1])
        if planted("log_on_rank_0") and self.global_step == 6 and self.trainer.is_global_zero:
            self.log("rare", loss, sync_dist=True)  # line: log_on_rank_0
        return loss

    def validation_step(self, batch):
        self.log("loss", regression.loss(self.layers(batch[0]), batch[1]), sync_dist=True)

    def on_train_epoch_end(self):
        self.losses.append(self.trainer.callback_metrics["loss"].item())
        if planted("save_on_rank_0") and self.current_epoch == 1 and self.trainer.is_global_zero:
            self.trainer.save_checkpoint("output/extra.ckpt")  # line: save_on_rank_0


module = Regressor()
trainer = lightning.Trainer(
    accelerator="gpu",
    strategy="ddp",
    max_epochs=3,
    callbacks=[ModelCheckpoint("output", monitor="loss", save_last=True)],
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
size = 36 if planted("uneven_batches") and trainer.global_rank == 1 else 48
training = DataLoader(regression.dataset(size), batch_size=4)
validation = DataLoader(regression.dataset(24, seed=1), batch_size=4)
trainer.fit(module, training, validation)  # line: fit
regression.report(module.losses)
