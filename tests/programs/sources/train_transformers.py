"""A plain Transformers fine-tune, with dropout and shuffling: no Ray and no trainshed in it.

WIDTH=768 LAYERS=12 gives 85 million parameters, and checkpoints of about 1 GiB.
"""

import os

import steplog
import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint


class Steps(TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        steplog.started(args.process_index, state.global_step)

    def on_step_end(self, args, state, control, **_):
        steplog.stepped(args.process_index, state.global_step)


def main():
    args = TrainingArguments(
        output_dir=steplog.OUT,
        max_steps=steplog.STEPS,
        save_steps=steplog.SAVE_EVERY,
        save_total_limit=2,
        per_device_train_batch_size=2,
        learning_rate=1e-3,
        logging_steps=5,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
    )
    set_seed(0)
    rows = [
        {"input_ids": row, "labels": row} for row in (torch.arange(2048 * 8) % 61).view(2048, 8)
    ]
    model = GPT2LMHeadModel(
        GPT2Config(
            vocab_size=64,
            n_positions=8,
            n_head=2,
            bos_token_id=0,
            eos_token_id=0,
            n_embd=int(os.environ.get("WIDTH", 32)),
            n_layer=int(os.environ.get("LAYERS", 2)),
        )
    )
    trainer = Trainer(model=model, args=args, train_dataset=rows, callbacks=[Steps()])
    resumable = steplog.RESUMES and os.path.isdir(args.output_dir)
    trainer.train(
        resume_from_checkpoint=get_last_checkpoint(args.output_dir) if resumable else None
    )
    trainer.save_model()
    steplog.finished(args.process_index, model)


if __name__ == "__main__":
    main()
