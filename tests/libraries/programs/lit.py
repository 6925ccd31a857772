"""Trains a Lightning module. Its argument is JSON: a fault, and the Trainer's arguments."""

import json
import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import Accuracy

options = json.loads(sys.argv[1]) if sys.argv[1:] else {}
fault = options.pop("fault", None)
losses = []


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(8, 3)
        self.accuracy = Accuracy("multiclass", num_classes=3, average="macro")

    def training_step(self, batch, index):
        features = self.body(batch[0])
        if fault == "loss" and self.global_step == 2:
            features = (features - 1).sqrt()  # loss
        loss = nn.functional.cross_entropy(self.head(features), batch[1])
        if fault == "gradient":
            loss = loss + (self.head.bias * 0).sqrt().sum()  # gradient
        self.log("loss", loss, prog_bar=True)
        losses.append(loss.item())
        return loss

    def validation_step(self, batch, index):
        self.accuracy(self.head(self.body(batch[0])), batch[1])
        self.log("accuracy", self.accuracy)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


lightning.seed_everything(0)
loader = DataLoader(TensorDataset(torch.randn(32, 4), torch.randint(2, (32,))), batch_size=8)
callbacks = [
    lightning.pytorch.callbacks.EarlyStopping("accuracy", mode="max"),
    lightning.pytorch.callbacks.ModelCheckpoint(monitor="accuracy", mode="max"),
]
trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", callbacks=callbacks, **options)
trainer.fit(Classifier(), loader, loader)
print("losses", losses)
