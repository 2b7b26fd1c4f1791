"""The Transformers program, which saves to a RAM disk and puts that in S3 before it goes on."""

import bucket
import train_transformers
import transformers


class Upload(transformers.TrainerCallback):
    def on_save(self, args, state, control, **_):
        if args.process_index == 0:
            name = f"checkpoint-{state.global_step}"
            bucket.upload(f"out/{name}", name)


if __name__ == "__main__":
    bucket.start_from_latest(lambda name: f"out/{name}")
    train_transformers.main(Upload())
