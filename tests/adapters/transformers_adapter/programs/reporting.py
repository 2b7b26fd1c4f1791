"""A Ray Train function, as examples/transformers is. Its second call is the first one again."""

import os

import helpers
import parts
import ray.train
import transformers
from ray.train.huggingface.transformers import RayTrainReportCallback, prepare_trainer

taken = []


class Steps(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        taken.append(state.global_step)
        if state.global_step == 5:
            helpers.put("training")
            helpers.get("draining")


def make(output, callbacks):
    transformers.set_seed(0)
    trainer = transformers.Trainer(
        model=parts.Net(),
        args=transformers.TrainingArguments(**parts.arguments(output, max_steps=12)),
        train_dataset=parts.Augmented(20),
        callbacks=callbacks,
    )
    return prepare_trainer(trainer)


def main():
    make("output", [])  # both come before the seed, so that what they draw does not count
    checkpoint = ray.train.get_checkpoint()
    trainer = make("output", [Steps(), RayTrainReportCallback()])
    if checkpoint:
        with checkpoint.as_directory() as directory:
            trainer.train(os.path.join(directory, RayTrainReportCallback.CHECKPOINT_NAME))
    else:
        trainer.train()
    undisturbed = make("undisturbed", [])
    undisturbed.train()
    helpers.put("end", [taken, parts.digest(trainer.model), parts.digest(undisturbed.model)])
