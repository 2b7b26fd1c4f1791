"""The Lightning program, which saves to a RAM disk and puts that in S3 before it goes on."""

import os
import tempfile

import bucket
import train_lightning
from lightning.pytorch.callbacks import ModelCheckpoint


class Upload(ModelCheckpoint):
    def _save_checkpoint(self, trainer, filepath):
        super()._save_checkpoint(trainer, filepath)
        if trainer.is_global_zero:
            with tempfile.TemporaryDirectory(dir=".") as directory:
                os.link(filepath, f"{directory}/last.ckpt")
                bucket.upload(directory, str(trainer.global_step))


if __name__ == "__main__":
    bucket.start_from_latest(lambda name: "out")
    train_lightning.main(Upload)
