"""It has no resume logic, and never saves. Its second call is the first one again."""

import os

import helpers
import parts
import transformers


class Rows(parts.Augmented):
    def __getitem__(self, index):
        return super().__getitem__(index) | {"index": index}


class Net(parts.Net):
    def forward(self, x, labels, index):
        seen.extend(index.tolist())
        return super().forward(x, labels)


class Steps(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        taken.append(state.global_step)
        helpers.put(f"{args.output_dir}-{attempt}-{args.process_index}", [taken, seen])
        if state.global_step == 3:
            helpers.put(f"training-{args.process_index}")
            helpers.get("draining")


attempt, digests = int(os.environ["TORCHELASTIC_RESTART_COUNT"]) + 1, []
for output in ("first", "second"):
    taken, seen = [], []
    transformers.set_seed(0)
    settings = parts.arguments(output, num_train_epochs=2, save_strategy="no")
    trainer = transformers.Trainer(
        model=Net(),
        args=transformers.TrainingArguments(**settings),
        train_dataset=Rows(24),
        callbacks=[Steps()],
    )
    trainer.train()
    digests.append(parts.digest(trainer.model))
helpers.put("digests", digests)
