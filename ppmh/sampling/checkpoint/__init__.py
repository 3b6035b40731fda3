"""Checkpoints: a file from which a run resumes exactly, and whose draws can always be read."""

from ppmh.sampling.checkpoint.groups import read_checkpoint
from ppmh.sampling.checkpoint.journal import Checkpoint
from ppmh.sampling.checkpoint.store import CheckpointError, CheckpointWarning

__all__ = ["Checkpoint", "CheckpointError", "CheckpointWarning", "read_checkpoint"]
