import common
import torch
from transformers import Trainer, TrainingArguments


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = common.network()

    def forward(self, x):
        output = self.net(x)
        common.during(trainer.state.global_step + 1, output)
        return {"loss": output.pow(2).mean()}


arguments = TrainingArguments(
    "out",
    max_steps=common.STEPS,
    per_device_train_batch_size=4,
    learning_rate=0.01,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)
trainer = Trainer(Model(), arguments, train_dataset=[{"x": x} for x in common.rows()])
trainer.train()
common.finish(trainer.model)
