"""Checkpoints: a file from which a run resumes exactly, and whose draws can always be read."""

from ppmh.engine.checkpoint.read import read_checkpoint
from ppmh.engine.checkpoint.resume import Checkpoint
from ppmh.engine.checkpoint.store import CheckpointError, CheckpointWarning

__all__ = ["Checkpoint", "CheckpointError", "CheckpointWarning", "read_checkpoint"]
