import common
import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = common.network()

    def training_step(self, x):
        output = self.net(x)
        common.during(self.global_step + 1, output)
        return output.pow(2).mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


model = Model()
trainer = lightning.Trainer(
    max_steps=common.STEPS, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(model, torch.utils.data.DataLoader(common.rows(), 4, shuffle=True))
common.finish(model)
