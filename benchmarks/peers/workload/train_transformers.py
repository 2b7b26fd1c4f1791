"""A plain Transformers program, with dropout, shuffling and 100 ms steps."""

# ruff: noqa: E402 (scripts often prepare like this before their imports)

import os
import time

from dotenv import load_dotenv

load_dotenv()
os.environ.setdefault("HF_HOME", os.path.abspath(".cache"))
os.makedirs("out", exist_ok=True)

import ballast
import steplog
import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint


class Steps(transformers.TrainerCallback):
    due = None

    def on_forward(self, *_):
        self.due = time.monotonic() + steplog.step_seconds(0.1)

    def on_step_end(self, args, state, control, **_):
        steplog.stepped(args.process_index, state.global_step, self.due)
        self.due = None
        control.should_training_stop = state.global_step >= steplog.last_step()


def main(*callbacks):
    args = transformers.TrainingArguments(
        output_dir="out",
        max_steps=100_000,
        save_steps=steplog.CHECKPOINT_EVERY,
        save_total_limit=1 if ballast.MIB else 2,
        per_device_train_batch_size=2,
        learning_rate=1e-3,
        logging_steps=5,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
    )
    transformers.set_seed(0)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(64, (148, 8))]
    shape = {"vocab_size": 64, "n_positions": 8, "n_head": 2, "n_layer": 2}
    shape["n_embd"] = int(os.environ.get("WIDTH", 32))
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**shape, bos_token_id=0, eos_token_id=0)
    )
    ballast.add_to(model)
    steps = Steps()
    model.register_forward_pre_hook(steps.on_forward)
    trainer = transformers.Trainer(
        model=model, args=args, train_dataset=rows, callbacks=[steps, *callbacks]
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint("out"))
    steplog.finished(args.process_index, model)


if __name__ == "__main__":
    main()
