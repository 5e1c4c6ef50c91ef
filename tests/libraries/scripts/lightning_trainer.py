import lightning as L
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset


class Data(L.LightningDataModule):
    def setup(self, stage):
        x = torch.randn(32, 4)
        self.data = TensorDataset(x, x.sum(1, keepdim=True))

    def train_dataloader(self):
        return DataLoader(self.data, batch_size=8, shuffle=True, num_workers=1)

    def val_dataloader(self):
        return DataLoader(self.data, batch_size=16)


class Regressor(L.LightningModule):
    def __init__(self, lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, _):
        loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, _):
        self.log("val_loss", torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


def main():
    L.seed_everything(4, workers=True)
    best = ModelCheckpoint(monitor="val_loss")
    callbacks = [best, EarlyStopping("val_loss")]
    trainer = L.Trainer(max_epochs=2, logger=CSVLogger("logs"), callbacks=callbacks, log_every_n_steps=1)
    trainer.fit(Regressor(lr=0.1), datamodule=Data())
    model = Regressor.load_from_checkpoint(best.best_model_path)
    return trainer.callback_metrics, dict(model.hparams), model.layer.weight.tolist()


if __name__ == "__main__":
    print(main())
