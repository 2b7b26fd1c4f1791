import common
import faults
import torch
import transformers
from transformers import Trainer


def program(habit=None, accumulation=1, workers=0):
    class Model(common.Net):
        def forward(self, x, return_loss=True):
            return {"loss": self.loss(x, self.trainer().state.global_step, habit)}

    class Hooks(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **_):
            faults.at("update", state.global_step + 1)

        def on_step_end(self, args, state, control, model, **_):
            model.after_step(state.global_step, args.process_index, habit)

    def train():
        args = transformers.TrainingArguments(
            "out",
            max_steps=common.STEPS,
            logging_steps=3,
            save_steps=4,
            eval_steps=5,
            eval_strategy="steps",
            save_total_limit=3,
            learning_rate=0.01,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=accumulation,
            use_cpu=True,
            report_to="none",
            disable_tqdm=True,
            dataloader_num_workers=workers,
            ddp_find_unused_parameters=False,
        )
        transformers.set_seed(0)
        model, rows = Model(), common.Rows(12 * accumulation * args.world_size)
        trainer = Trainer(
            model, args, train_dataset=rows, eval_dataset=common.Rows(16), callbacks=[Hooks()]
        )
        model.trainer = lambda: trainer
        transformers.set_seed(args.process_index)

        def save(value, *rest, save=torch.save, **options):
            faults.at("save", trainer.state.global_step)
            save(value, *rest, **options)

        torch.save = save
        trainer.train()
        # An evaluation that is done again has rank 0's running statistics in every rank.
        history = trainer.state.log_history[:-1]
        logs = [[log["step"], str(log.get("loss")), "eval_loss" in log] for log in history]
        return faults.digest(model.state_dict()), logs

    return train


faults.main(program, common.CASES)
