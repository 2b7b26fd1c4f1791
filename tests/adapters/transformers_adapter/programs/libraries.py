"""Libraries that build on the Trainer: TRL, PEFT, Datasets and Optuna."""

import functools

import attempts
import datasets
import exactness
import optuna
import parts
import peft
import tokenizers
import transformers
import trl
from attempts import Run

WORDS = ["<end>", "<mask>", *"abcdefghijklmn"]
TEXTS = [" ".join(WORDS[2 + (row * place) % 14] for place in range(5)) for row in range(9)]


def tokenizer():
    words = tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<end>")
    core = tokenizers.Tokenizer(words)
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = {"eos_token": "<end>", "pad_token": "<end>", "mask_token": "<mask>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)


def fine_tune(run):
    settings = parts.arguments(run.output, num_train_epochs=3, bf16=False, max_length=8)
    trainer = run.trainer(
        trl.SFTTrainer,
        model=parts.gpt2(),
        args=trl.SFTConfig(**settings),
        train_dataset=datasets.Dataset.from_dict({"text": TEXTS}),
        processing_class=tokenizer(),
        peft_config=peft.LoraConfig(r=2, lora_dropout=0.2, task_type="CAUSAL_LM"),
    )
    return exactness.outcome(run, trainer, trainer.train())


def masked_stream(run):
    """The collator makes its own generator for its first batch, and keeps it in later epochs."""
    words = tokenizer()
    rows = datasets.Dataset.from_dict({"input_ids": words(TEXTS)["input_ids"]})
    trainer = run.trainer(
        model=parts.gpt2(),
        args=transformers.TrainingArguments(**parts.arguments(run.output, max_steps=13)),
        train_dataset=rows.to_iterable_dataset(num_shards=3).shuffle(seed=0, buffer_size=4),
        data_collator=transformers.DataCollatorForLanguageModeling(
            words, mlm_probability=0.7, seed=1
        ),
    )
    return exactness.outcome(run, trainer, trainer.train())


def search(name):
    """No trial takes another's state, nor does the call that follows the search."""

    def program(run):
        trainer = exactness.make(run, seed=3, model=lambda: parts.Net(), max_steps=5)
        best = trainer.hyperparameter_search(
            lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 0.001, 0.1)},
            lambda metrics: metrics["eval_loss"],
            n_trials=2,
            backend="optuna",
            sampler=optuna.samplers.RandomSampler(0),
        )
        trainer.train()
        return best.objective, parts.digest(trainer.model)

    expected = Run(f"{name}-plain", adapters=False)(program)
    run = Run(name, kills={10, 25})  # at the end of the search, and of the call after it
    assert run(program) == expected
    assert [step for _, step in run.steps] == [1, 2, 3, 4, 5] * 7 + [5]


if __name__ == "__main__":
    programs = {one.__name__: one for one in (fine_tune, masked_stream)}
    checks = {name: functools.partial(exactness.compare, one) for name, one in programs.items()}
    attempts.check(checks | {"search": search})
